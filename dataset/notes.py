"""What a reader skipped or took for granted, so that the user can be told."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

EXAMPLES = 3


class Notes:
    """`cases` holds, for each remark, the files or labels that it is about."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.cases: dict[str, list[str]] = defaultdict(list)

    def add(self, remark: str, *about: Path | str) -> None:
        for item in about:
            is_inside = isinstance(item, Path) and item.is_relative_to(self._root)
            self.cases[remark].append(Path(item).relative_to(self._root).as_posix() if is_inside else str(item))

    def lines(self) -> list[str]:
        return [f"{remark}: {len(cases)} ({some(cases)})" for remark, cases in self.cases.items()]


def count_lines(path: Path, title: str, total: int, counts: Mapping[str, int], details: Mapping[str, str]) -> list[str]:
    """A heading that names the format, and a line for each class."""
    width = max(map(len, counts), default=0)
    rows = [f"  {name:<{width}} {count:>5}  {details.get(name, '')}".rstrip() for name, count in counts.items()]
    return [f"Read {total} image{'s' * (total != 1)} from {path} ({title})", *rows]


def some(items: Sequence[object]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(items) - EXAMPLES} more" if len(items) > EXAMPLES else ""
    return ", ".join(map(str, items[:EXAMPLES])) + more
