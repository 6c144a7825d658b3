"""Which images show the same physical part."""

import re
from collections.abc import Callable
from pathlib import Path

from ..core.errors import InputError

PartOf = Callable[[Path], str]


def part_namer(pattern: str | None) -> PartOf:
    """Images show one part when `pattern` finds the same text in their file names. Others stand alone.

    If the pattern has groups, only they are compared.
    """
    if pattern is None:
        return str
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}") from error

    def part_of(path: Path) -> str:
        match = expression.search(path.stem)
        return repr(match.groups() or match.group()) if match else str(path)

    return part_of
