"""The cycle and the guard: the only place where desk, risk and execution meet."""
