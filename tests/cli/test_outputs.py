import csv
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from looktwice.cli.outputs import Outputs
from looktwice.client import Classification, Failure, Finding, InputError, Inspection
from looktwice.client.printing import Printer
from looktwice.dataset.reading import read_product


def test_masks_never_share_a_file_or_leave_their_folder(tmp_path):
    paths = [Path("a/x.png"), Path("a/x.jpg"), Path("b/x.png")]
    findings = tuple(Finding(name, True, 1, 0, 1, mask=np.ones((2, 2), bool)) for name in ("../../up", "a/b", "a_b"))
    files = Outputs(tmp_path, paths)
    written = {file.resolve() for path in paths for file in files.write(path, Inspection("", "", findings)).values()}
    assert len(written) == 9
    assert all(file.is_relative_to(tmp_path) for file in written)


@pytest.mark.parametrize("kind", ["coco", "labelme"])
def test_annotations_read_back_as_a_product_and_are_never_written_over(tmp_path, write_image, kind):
    paths = [
        write_image(np.full((20, 30), 99, np.uint8), tmp_path / "in" / name) for name in ("x.jpg", "x.png", "ü/y.png")
    ]
    mask = np.zeros((20, 30), bool)
    mask[:5, :4] = mask[9, 12] = mask[15, 20:] = True
    with closing(Outputs(tmp_path / "out", paths, [kind, "overlays"])) as files:
        for path, found in zip(paths, (True, False, True), strict=True):
            files.write(path, Inspection("", "", (Finding("Riss ä", found, 1, 0, 1, mask=mask if found else None),)))
    samples = read_product(tmp_path / "out" / kind)
    assert [sample.defects for sample in samples] == [("Riss ä",), (), ("Riss ä",)]
    assert np.array_equal(samples[2].load()[1]["Riss ä"], mask)
    assert len(list((tmp_path / "out" / "overlays").rglob("*.jpg"))) == 3
    with pytest.raises(InputError, match="your corrections"):
        Outputs(tmp_path / "out", paths, [kind])


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(tmp_path, capsys):
    name = '=cmd("ü"),\x1b[2J'
    with Printer("classify", False, tmp_path / "answers.csv") as printer:
        printer.add(Path("@a.png"), Classification("m", "r", True, name, name, -1.5, -2))
        printer.add(Path("b.png"), Failure("damaged"))
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["image"], first["label"], first["score"], second["error"]) == (
        "'@a.png",
        f"'{name}",
        "-1.5",
        "damaged",
    )
    said = capsys.readouterr()
    assert "\x1b" not in said.out
    assert said.err == "2 images: 1 known, 1 with errors\n"


def test_the_table_shows_what_was_found_or_else_the_nearest_miss(capsys):
    with Printer("inspect", False) as printer:
        for levels in ((0.9, 0.1, 0.6), (0.1, 0.4, 0.2)):
            findings = (
                Finding(name, level > 0.5, level, 0.5, level) for name, level in zip("abc", levels, strict=True)
            )
            printer.add(Path("x.png"), Inspection("", "", tuple(findings)))
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["fail", "a:"], ["fail", "c:"], ["pass", "b:"]]


def test_a_rejected_part_can_set_the_exit_status(called, triton, demo, product, tmp_path):
    gear, spring, strict = demo / "new-parts" / "gear.png", demo / "new-parts" / "spring.png", "--fail-on-reject"
    called("classify", gear, spring, "--url", triton.url, "--out", tmp_path)
    assert Image.open(tmp_path / "overlays" / "spring.jpg").getpixel((200, 2))[0] > 150
    called("classify", gear, "--url", triton.url, strict)
    called("classify", gear, spring, "--url", triton.url, strict, status=3)
    called("classify", "missing.png", spring, "--url", triton.url, strict, status=1)
    called(
        "inspect", product / "images" / "stain" / "0.png", "--url", triton.url, "--model", "plates", strict, status=3
    )
