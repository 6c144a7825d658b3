from pathlib import Path

import pytest

from looktwice.core.errors import InputError
from looktwice.dataset.parts import check_parts, part_namer

PATHS = [Path("good", f"{name}.png") for name in ("tile1_a", "tile1_b", "tile2_a", "spare", "other")]


@pytest.mark.parametrize(("pattern", "parts"), [(None, 5), (r"tile\d", 4), (r"(\d)_.", 4), (r"(tile\d)?", 4)])
def test_images_with_the_same_match_are_one_part(pattern, parts):
    part_of = part_namer(pattern)
    check_parts(part_of, PATHS)
    assert len(set(map(part_of, PATHS))) == parts


@pytest.mark.parametrize(
    ("pattern", "count", "cause"),
    [
        (r"plate\d", 5, "matches no file name.*'tile1_a'"),
        (r"tile\d_a\.png", 5, "no extension"),
        ("good", 5, "no folder"),
        ("x*", 5, "matches no file name"),
        ("", 5, "matches no file name"),
        ("tile", 3, "one part"),
        ("(", 5, "not a regular expression"),
    ],
)
def test_a_pattern_that_cannot_be_meant_is_refused(pattern, count, cause):
    with pytest.raises(InputError, match=cause):
        check_parts(part_namer(pattern), PATHS[:count])
