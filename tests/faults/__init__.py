"""Inputs that give a wrong result today, each with its right value. They are expected failures."""
