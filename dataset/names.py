"""What the names of folders and labels mean. Case, spaces and punctuation do not count."""

import re
import unicodedata
from collections.abc import Iterable

GOOD = "good"
UNNAMED = "defect"  # The name of a defect that its label does not name.

_GOOD = {
    *("good", "ok", "okay", "normal", "pass", "passed", "accept", "accepted", "defectfree", "flawless"),
    *("nodefect", "nodefects", "nondefect", "nondefective", "notdefective", "gut", "io"),
    *("良品", "正常", "合格", "양품", "정상"),
}
_BAD = {
    *("ng", "nok", "ko", "bad", "notok", "notgood", "nogood", "fail", "failed", "reject", "rejected", "rejects"),
    *("defect", "defects", "defective", "faulty", "anomaly", "anomalies", "anomalous", "abnormal", "schlecht", "nio"),
    *("不良", "不良品", "异常", "異常", "不合格", "불량"),
}
_FILLERS = {"image", "images", "part", "parts", "sample", "samples", "train", "test", "val"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLITS = ("train", "val", "test")


def words(name: str) -> list[str]:
    """The runs of letters in a name, in lower case."""
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", name).casefold())


def _key(name: str) -> str:
    """`OK_parts_2024` and `ok` have the same key."""
    return "".join(word for word in words(name) if word not in _FILLERS)


def is_good(name: str) -> bool:
    return _key(name) in _GOOD


def is_bad(name: str) -> bool:
    """Whether it says that a part is defective, and not how."""
    return _key(name) in _BAD


def is_doubtful(name: str) -> bool:
    """Whether a folder of this name may well hold good parts, though it does not plainly say so."""
    unsorted = _key(name) in ("", "unsorted", "unlabelled", "unlabeled", "todo", "review", "new", "golden", "overlays")
    has_good_word = not _GOOD.isdisjoint(words(name)) and not is_bad(name)
    return has_good_word or (unsorted and bool(words(name)))


def is_background(label: str) -> bool:
    return words(label) in (["background"], ["bg"], ["背景"])


def is_ignore(label: str) -> bool:
    """Whether it marks a region that the annotator would call neither good nor defective."""
    return "".join(words(label)) in ("ignore", "ignored", "ignoreregion", "void", "dontcare", "unlabeled", "unlabelled")


def split_named(name: str) -> str | None:
    """`train`, `val` or `test`, for a name such as `Training`, `valid`, `val2017` or CVAT's `obj_train_data`."""
    return _SPLITS.get("".join(word for word in words(name) if word not in ("obj", "data", "set")))


def split_among(parts: Iterable[str]) -> str | None:
    """The first split that one of `parts` names."""
    return next(filter(None, map(split_named, parts)), None)
