"""Wire clients for outside services."""
