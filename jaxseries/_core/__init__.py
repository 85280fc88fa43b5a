"""What every op is built from: argument checks, lengths, derivative rules and domain checks."""
