"""What a ledger shows: an HTML page, and sheets for a tax return."""
