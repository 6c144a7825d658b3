"""Which images show the same physical part."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError

PartOf = Callable[[Path], str]  # Gives the same name to all images of one part.


@dataclass(frozen=True)
class PartPattern:
    """Images show one part when the expression finds the same text in their file names. Others stand alone.

    If the expression has groups, only they are compared.
    """

    expression: re.Pattern[str]

    def __call__(self, path: Path) -> str:
        found = self.find(path)
        return repr(found) if found else str(path)

    def find(self, path: Path) -> tuple[str, ...] | None:
        """The text that names this file's part. An empty match names nothing."""
        match = self.expression.search(path.stem)
        if match is None:
            return None
        texts = match.groups(default="") or (match.group(),)
        return texts if any(texts) else None


def part_namer(pattern: str | None) -> PartOf:
    """The meaning of `--parts`. With no pattern, each image is a part of its own."""
    if pattern is None:
        return str
    try:
        return PartPattern(re.compile(pattern))
    except re.error as error:
        raise InputError(f"--parts {pattern} is not a regular expression: {error}") from error


def check_parts(part_of: PartOf, paths: Iterable[Path]) -> None:
    """Refuse a pattern that cannot be the one meant for these images.

    One that matches nothing would count each picture of a part as a new part, and so overstate every promise.
    """
    paths = list(paths)
    if not isinstance(part_of, PartPattern) or not paths:
        return
    pattern = part_of.expression.pattern
    if not any(map(part_of.find, paths)):
        raise InputError(
            f"--parts {pattern} matches no file name. It is searched for in names such as {paths[0].stem!r}, "
            "with no folder and no extension"
        )
    if len(set(paths)) > 1 and len(set(map(part_of, paths))) == 1:
        raise InputError(
            f"--parts {pattern} finds the same text in every file name, so all the images would show one part: "
            "make it match the text that differs from part to part"
        )
