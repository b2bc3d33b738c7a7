"""The risk engine: pure functions with no I/O, clock, randomness or floats."""
