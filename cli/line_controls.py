"""Read the options of `enroll` that are stored with the product."""

import base64
from collections.abc import Sequence
from dataclasses import astuple

from ..core.errors import InputError
from ..core.imaging import images, masks
from ..core.inspection.settings import Controls
from .options import mask_source


def controls(ignore: Sequence[str], min_area: int) -> Controls:
    boxes, marks = [], []
    for source in map(mask_source, ignore):
        if isinstance(source, masks.Box):
            boxes.append(astuple(source))
            continue
        with images.naming(source):
            marks.append(masks.decode(source))
            if not marks[-1].any() or marks[-1].shape != marks[0].shape:
                raise InputError("a mask to ignore must mark something, and all must be of one size")
    return Controls(min_area, boxes, base64.b64encode(masks.encode(masks.union(marks))).decode() if marks else None)


def overrides(assignments: Sequence[str]) -> dict[str, float]:
    chosen = {}
    for assignment in assignments:
        name, _, value = assignment.rpartition("=")
        try:
            chosen[name] = float(value)
        except ValueError:
            chosen[name] = -1.0
        if not name or not 0 <= chosen[name] <= 1:
            raise InputError(f"--threshold takes DEFECT=T with T between 0 and 1, not {assignment!r}")
    return chosen
