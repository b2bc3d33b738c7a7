"""A Solana node over a real virtual machine, with a funded wallet."""
