"""The coefficients themselves: arrays with the degree on the last axis, and their scaling."""
