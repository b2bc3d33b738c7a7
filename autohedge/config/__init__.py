"""The home folder, settings and secrets."""
