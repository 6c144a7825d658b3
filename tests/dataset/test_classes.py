import pytest

from looktwice.core.errors import InputError
from looktwice.dataset.classes import find_classes, list_classes, read_classes

from .drawn import lay_out, own, pictures


def classes(*folders):
    files = {}
    for number, folder in enumerate(folders):
        files |= pictures(f"{folder}/", [f"{number}-{index}" for index in range(3)])
    return files


def counts(found):
    return {name: len(paths) for name, paths in found.items()}


def test_a_test_split_is_learned_from_only_when_asked_for(tmp_path):
    lay_out(tmp_path, classes("train/nut", "train/gear", "Valid/Nut", "test/nut", "test/gear"))
    found = read_classes(tmp_path)
    assert counts(found.classes) == {"gear": 3, "nut": 6}
    assert found.describe()[-1] == "Folders left out (choose splits with --split): 1 (test)"
    assert counts(read_classes(tmp_path, splits=["train", "test"]).classes) == {"gear": 6, "nut": 6}
    assert {path.parts[-3] for path in list_classes(tmp_path, by_default=["test"]).classes["nut"]} == {"test"}


@pytest.mark.parametrize(
    ("folders", "right"),
    [
        (["train", "truck"], ["train", "truck"]),
        (["train/steam", "truck", "tram"], ["train", "tram", "truck"]),
        (["train/train", "train/truck"], ["train", "truck"]),
        (["images/nut", "images/gear", "masks/nut"], ["gear", "nut"]),
    ],
)
def test_which_folders_are_the_classes(tmp_path, folders, right):
    assert list(find_classes(lay_out(tmp_path, classes(*folders)))) == right


def test_a_picture_in_no_class_is_named(tmp_path):
    found = read_classes(lay_out(tmp_path, classes("nut", "gear") | pictures("", ["loose"])))
    assert found.describe()[-1].endswith("no class's folder: 1 (loose.png)")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (classes("train", "val"), "needs a folder for each class"),
        (classes("nut"), "two or more classes"),
        (classes("nut") | pictures("gear/", ["a"]), "'gear' has 1 images"),
        (classes("nut") | {f"plate/{name}": each for name, each in own().items()}, "a product and not a class"),
        (classes("train/nut", "train/gear") | pictures("val/gear/", ["0-0"], ".bmp"), "the same picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        find_classes(lay_out(tmp_path, files))
