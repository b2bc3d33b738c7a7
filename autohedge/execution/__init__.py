"""Venues, the signer, the kill switch and reconciliation."""
