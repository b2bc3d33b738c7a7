"""The desk. It only proposes."""
