"""Which of the labelled images are fair to measure on, and which of them show the same part."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError
from ..core.imaging import images
from ..core.progress import track
from ..dataset.digests import digest
from ..dataset.parts import PartOf


@dataclass(frozen=True)
class Selection:
    """`parts` has the part of each image that is kept."""

    parts: dict[Path, str]
    trained_on: list[Path]  # Left out.
    named_part: PartOf

    def __contains__(self, path: Path) -> bool:
        return path in self.parts

    def part_of(self, path: Path) -> str:
        """Also for a support or a good image, which is not among the inspected ones."""
        return self.parts.get(path) or self.named_part(path)


def select(paths: Iterable[Path], part_of: PartOf, trained_on: Collection[str]) -> Selection:
    """Leave out the images whose digests are in `trained_on`. Copies of one picture become one part.

    Every image is read, so that an unreadable one is refused before the long work.
    """
    parts, left_out, by_content = {}, [], {}
    for path in track(list(dict.fromkeys(paths)), "Reading images"):
        with images.naming(path):
            content = digest(images.load(path))
        if content in trained_on:
            left_out.append(path)
        else:
            parts[path] = by_content.setdefault(content, part_of(path))
    if not parts:
        raise InputError(
            f"the model was trained on all {len(left_out)} of these images, so they cannot show how often it is "
            "wrong: give it others, or add --include-trained"
        )
    return Selection(parts=parts, trained_on=left_out, named_part=part_of)
