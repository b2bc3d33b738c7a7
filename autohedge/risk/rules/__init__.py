"""One small function a rule. A veto refuses an order; a cap says how much of it may go."""
