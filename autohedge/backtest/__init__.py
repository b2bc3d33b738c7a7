"""The trading code, run on history."""
