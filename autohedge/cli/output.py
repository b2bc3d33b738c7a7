"""Writes a file whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """A path to write, which takes the target's place unless the block raises."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".draft-") as folder:
        draft = Path(folder) / target.name
        yield draft
        draft.replace(target)
