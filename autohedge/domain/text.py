"""Keeps text from models, news and token names inert."""


def printable(text: str, max_chars: int = 500) -> str:
    """One bounded line with no escape, control or direction-changing characters."""
    kept = "".join(char if char.isprintable() else " " for char in text[: max_chars + 1])
    line = " ".join(kept.split())
    return line if len(text) <= max_chars else f"{line[: max_chars - 1]}…"
