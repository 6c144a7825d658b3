"""Labels that a model wrote. Here it found d0 as `unknown`, missed d1, rejected g0 wrongly, and passed g1."""

import errno
import json
import os

import pytest

from looktwice.core.errors import InputError
from looktwice.dataset.formats import coco, labelme
from looktwice.dataset.reading import ReadOptions, read_dataset

from .drawn import assert_same, corners, lay_out, mask_of, pictures, product, reading_of, shape

FOUND = {"d0": {"unknown": mask_of("d0") > 0}, "d1": {}, "g0": {"dent": mask_of("s0") > 0}, "g1": {}}


def write(root, kind):
    lay_out(root / "in", pictures("", FOUND))
    folder = root / kind / ("images" if kind == "coco" else "")
    folder.mkdir(parents=True)
    writer = coco.Writer(root / kind)
    for stem, found in FOUND.items():
        (writer.add if kind == "coco" else labelme.write)(root / "in" / f"{stem}.png", folder / f"{stem}.png", found)
    writer.save()
    return root / kind


def save_in_an_editor(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, indent=2))


@pytest.mark.parametrize("kind", ["coco", "labelme"])
def test_a_missed_defect_is_not_learned_as_good_until_someone_says_so(tmp_path, kind):
    folder = write(tmp_path, kind)
    for options in (ReadOptions(), ReadOptions(unlabelled="good")):
        with pytest.raises(InputError, match=r"a model wrote the labels in .*\.json.* --reviewed"):
            read_dataset(folder, options)
    reviewed = read_dataset(folder, ReadOptions(reviewed=True))
    assert_same(reading_of(reviewed), FOUND | {"d0": product("defect")["d0"]}, least_iou=1)


def test_a_labelme_file_counts_once_it_is_corrected_or_ticked(tmp_path):
    folder = write(tmp_path, "labelme")
    save_in_an_editor(folder / "d0.json")
    save_in_an_editor(folder / "d1.json", shapes=[shape("dent", corners("d1"))])
    save_in_an_editor(folder / "g0.json", shapes=[])
    save_in_an_editor(folder / "g1.json", flags={"reviewed": True})
    dataset = read_dataset(folder)
    assert_same(reading_of(dataset), {stem: product()[stem] for stem in ("d1", "g0", "g1")})
    assert any(line.endswith("pass --reviewed): 1 (d0.png)") for line in dataset.describe())


@pytest.mark.parametrize("kind", ["coco", "labelme"])
def test_a_full_disk_leaves_no_label_file(tmp_path, monkeypatch, kind):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path, kind)
    assert [path.name for path in (tmp_path / kind).iterdir()] == (["images"] if kind == "coco" else [])
