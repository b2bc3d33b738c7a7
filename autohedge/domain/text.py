"""Keeps text from models, news and token names inert."""


def printable(text: str, max_chars: int = 500) -> str:
    """One bounded line with no escape, control or direction-changing characters."""
    kept = text[: max_chars + 1]
    if not kept.isprintable():
        kept = "".join(char if char.isprintable() else " " for char in kept)
    line = " ".join(kept.split())
    return line if len(text) <= max_chars else f"{line[: max_chars - 1]}…"
