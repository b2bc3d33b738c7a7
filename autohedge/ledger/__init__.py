"""The books, their accounting and their storage."""
