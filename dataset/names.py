"""What the names of folders and labels mean. Case, spaces and punctuation do not count."""

import re
import unicodedata
from urllib.parse import unquote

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
_UNSORTED = {"unsorted", "unlabelled", "unlabeled", "todo", "review", "new", "golden", "reference", "overlays"}
_FILLERS = {"image", "images", "part", "parts", "sample", "samples", "train", "test", "val"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLITS = ("train", "val", "test")

IMAGES, LABELS, DERIVED = "images", "labels", "derived"  # What a folder can be for, other than a class or a split.
_ROLES = {
    **dict.fromkeys(("images", "image", "imgs", "img", "jpegimages"), IMAGES),
    **dict.fromkeys(("masks", "mask", "groundtruth", "gt", "labels", "annotations"), LABELS),
    **dict.fromkeys(("segmentationclass", "segmentationclasspng"), LABELS),
}
_DERIVED = re.compile(r"segmentationobject.*|segmentationclassnpy|.*visualization")
_UNSAFE_IN_FOLDER_NAME = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^[. @_]|[. ~]$')


def words(name: str) -> list[str]:
    """The runs of letters in a name, in lower case."""
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", name).casefold())


def fold(name: str) -> str:
    """The form in which names are compared. Windows ignores case, and macOS takes accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _key(name: str) -> str:
    """`OK_parts_2024` and `ok` have the same key."""
    return "".join(word for word in words(name) if word not in _FILLERS)


def is_good(name: str) -> bool:
    is_numbered_pass = _key(name) == "pass" and _has_digit(name)  # `pass2` is a second round of work.
    return _key(name) in _GOOD and not is_numbered_pass


def is_bad(name: str) -> bool:
    """Whether it says that a part is defective, and not how."""
    return _key(name) in _BAD


def is_unnamed(name: str) -> bool:
    """As `is_bad`, but `NG1` and `NG2` are names of their own."""
    return is_bad(name) and not _has_digit(name)


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def is_doubtful(name: str) -> bool:
    """Whether a folder of this name may well hold good parts, though it does not plainly say so."""
    has_good_word = not _GOOD.isdisjoint([*words(name), _key(name)]) and not is_bad(name)
    return has_good_word or "free" in words(name) or _key(name) in _UNSORTED


def may_name_a_defect(folder: str) -> bool:
    """False for a date, a lot or a camera."""
    return not _has_digit(folder) and not is_bad(folder) and not role_named(folder)


def is_background(label: str) -> bool:
    return words(label) in (["background"], ["bg"], ["背景"])


def is_ignore(label: str) -> bool:
    """Whether it marks a region that the annotator would call neither good nor defective."""
    return "".join(words(label)) in ("ignore", "ignored", "ignoreregion", "void", "dontcare")


def is_defect(label: str) -> bool:
    return not (is_good(label) or is_background(label) or is_ignore(label))


def split_named(name: str) -> str | None:
    """The split that a name such as `Training`, `val2017`, `test_images` or CVAT's `obj_train_data` stands for."""
    telling = [word for word in words(name) if word not in ("obj", "data", "set") and word not in _ROLES]
    return _SPLITS.get("".join(telling))


def role_named(name: str) -> str | None:
    """What a folder such as `JPEGImages`, `ground_truth` or `train_masks` is for."""
    key = "".join(word for word in words(name) if word not in _SPLITS)
    return DERIVED if _DERIVED.fullmatch(key) else _ROLES.get(key)


def to_folder_name(name: str) -> str:
    """A class's name, with %-escapes for what a file system forbids and for what would be read as something else."""
    escaped = _UNSAFE_IN_FOLDER_NAME.sub(lambda found: f"%{ord(found[0]):02X}", name)
    if escaped == name and (split_named(name) or role_named(name) or is_doubtful(name)):
        return "".join(f"%{byte:02X}" for byte in name.encode())
    return escaped


def from_folder_name(name: str) -> str:
    """The inverse of `to_folder_name`. A name such as `50%bent`, which that would never write, stays as it is."""
    return unquote(name) if to_folder_name(unquote(name)) == name else name
