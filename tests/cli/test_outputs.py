import csv
import json
import re
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
from PIL import Image

from looktwice.cli.answers import deliver, find_images
from looktwice.client import Classification, Failure, Finding, InputError, Inspection, pictures
from looktwice.client.printing import Printer
from looktwice.dataset.reading import ReadOptions, read_product

MASK = np.zeros((20, 30), bool)
MASK[:5, :4] = MASK[9, 12] = MASK[15, 20:] = True


def failing(*defects, fault=None):
    return Inspection("", "", tuple(Finding(name, True, 1, 0.5, 1, mask=MASK, fault=fault) for name in defects))


DENT, PASS = failing("dent"), Inspection("", "", (Finding("dent", False, 0.1, 0.5, 0.1),))


@pytest.fixture
def pictures_in(tmp_path, monkeypatch, write_image):
    """Writes pictures that differ, under a working folder of the test's own."""
    monkeypatch.chdir(tmp_path)
    levels = iter(range(20, 250, 2))
    return lambda *names: [write_image(np.full((20, 30), next(levels), np.uint8), Path(name)) for name in names]


def inspect(paths, answers, *extras, out="out", table=None):
    return deliver("inspect", paths, answers, out and Path(out), extras, table, as_json=True, fail_on_reject=False)


def files_in(folder):
    return sorted(file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if file.is_file())


def rows_of(table):
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def records_in(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def disk_full_after(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_masks_never_share_a_file_or_leave_their_folder(pictures_in):
    paths = pictures_in("a/x.png", "a/x.jpg", "a/x.png.bmp", "b/x.png")
    assert inspect(paths, [failing("../../up", "a/b", "a_b")] * 4) == 0
    assert len(files_in("out")) == 12


@pytest.mark.parametrize("kind", ["coco", "labelme"])
def test_annotations_read_back_as_a_product_and_are_never_written_over(pictures_in, kind):
    paths = pictures_in("in/x.jpg", "in/x.png", "in/ü/y.png", "in/dark.png")
    answers = [failing("Riss ä"), PASS, failing("Riss ä"), failing("unknown", fault="black")]
    assert inspect(paths, answers, kind, "overlays") == 0
    samples = read_product(Path("out", kind), ReadOptions(reviewed=True))
    assert [sample.defects for sample in samples] == [("Riss ä",), (), ("Riss ä",)]
    assert np.array_equal(samples[2].load()[1]["Riss ä"], MASK)
    assert len(files_in("out/overlays")) == 4
    with pytest.raises(InputError, match="your corrections"):
        inspect(paths, answers, kind)


def test_an_interrupted_run_looks_unfinished_and_can_be_run_again(pictures_in, capsys):
    def answers():
        yield PASS
        raise KeyboardInterrupt

    paths = pictures_in("a.png", "b.png", "c.png")
    with pytest.raises(KeyboardInterrupt):
        inspect(paths, answers(), "coco", table=Path("log.csv"))
    said = capsys.readouterr()
    assert said.err == "stopped after 1 of 3 images: 1 pass, 2 not answered\n"
    for records in (rows_of("log.csv"), records_in(said.out)):
        assert [record["image"] for record in records] == ["a.png", "b.png", "c.png"]
        assert ["not answered" in record.get("error", "") for record in records] == [False, True, True]
    assert files_in("out") == []
    assert inspect(paths, [PASS] * 3, "coco") == 0


def test_a_full_disk_leaves_no_part_of_a_coco_file(pictures_in, capsys):
    paths = pictures_in(*(f"{index}.png" for index in range(9)))
    with disk_full_after(1000):
        assert inspect(paths, [DENT] * 9, "coco") == 1
    assert files_in("out") == [f"{index}.dent.png" for index in range(9)]
    assert "cannot write out/coco/annotations.json: File too large" in capsys.readouterr().err


def test_a_full_disk_leaves_no_log_that_looks_whole_and_loses_no_verdict(pictures_in, capsys):
    paths = pictures_in(*(f"{index}.png" for index in range(9)))
    with disk_full_after(300):
        assert inspect(paths, [PASS] * 9, out=None, table=Path("log.csv")) == 1
    assert [file.name for file in Path().glob("*.csv")] == ["log.incomplete.csv"]
    assert len(records_in(capsys.readouterr().out)) == 9


def test_a_mask_that_cannot_be_written_loses_no_verdict(pictures_in, capsys):
    paths = pictures_in("a.png", f"{'b' * 250}.png", "c.png")
    Path("out/a.dent.png").mkdir(parents=True)
    assert inspect(paths, [DENT] * 3, "overlays") == 1
    said = capsys.readouterr()
    answered = [(record["verdict"], record["mask"]) for record in records_in(said.out)]
    assert answered == [("fail", None), ("fail", None), ("fail", "out/c.dent.png")]
    assert "cannot write out/a.dent.png: Is a directory" in said.err
    assert said.err.endswith("3 images: 3 fail; files not written: 2\n")
    assert len(files_in("out/overlays")) == 3


def test_a_second_run_removes_its_images_results_and_nothing_else(pictures_in):
    a, b, other = pictures_in("in/a.png", "in/b.png", "in/other.png")
    inspect([a, b, other], [failing("dent", "stain")] * 3, "overlays")
    inspect([a], [DENT], out="out/yesterday")
    pictures_in("out/a.mine.png", "out/overlays/mine.jpg")
    inspect([a, b], [PASS, Failure("damaged")])
    assert files_in("out") == [
        "a.mine.png",
        "other.dent.png",
        "other.stain.png",
        "overlays/mine.jpg",
        "overlays/other.jpg",
        "yesterday/a.dent.png",
    ]


@pytest.mark.parametrize("second", [("monday/a.png", "tuesday/b.png"), ("tuesday/a.png",)], ids=["image", "name"])
def test_a_stale_mask_is_known_by_its_image_and_by_its_name(pictures_in, second):
    inspect(pictures_in("monday/a.png"), [failing("stain")])
    inspect(pictures_in(*second), [PASS] * len(second))
    assert files_in("out") == []


@pytest.mark.parametrize("answer", [DENT, PASS])
def test_a_corrected_mask_is_kept_aside(pictures_in, answer):
    paths = pictures_in("a.png")
    inspect(paths, [DENT])
    mask = Path("out/a.dent.png")
    assert np.array_equal(Image.open(mask), MASK * 255)
    mask.write_bytes(corrected := mask.read_bytes()[:-1] + b"!")
    inspect(paths, [answer])
    assert Path("out/a.dent.png.~1~").read_bytes() == corrected
    assert mask.exists() == (answer is DENT)


def test_results_inside_the_input_folder_are_not_taken_for_parts(pictures_in):
    paths = pictures_in("in/a.png", "in/a.dent.png", "in/b.png")
    before = paths[1].read_bytes()
    assert inspect(paths, [DENT] * 3, "overlays", out="in") == 1
    assert paths[1].read_bytes() == before
    assert find_images([Path("in")], Path("in")) == sorted(paths)


def test_an_earlier_log_is_kept(pictures_in, capsys):
    for name in "abc":
        inspect([Path(name)], [PASS], out=None, table=Path("log.csv"))
    assert [row["image"] for row in rows_of("log.csv")] == ["c"]
    assert sorted(row["image"] for file in Path().glob("log.*.csv") for row in rows_of(file)) == ["a", "b"]
    assert "The earlier log.csv is kept as log.2" in capsys.readouterr().err
    (image,) = pictures_in("a.png")
    with pytest.raises(InputError, match="over the input"):
        inspect([image], [PASS], table=image)


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        ("inspect", failing("unknown", fault="blurred")),
        ("classify", Classification("", "", False, "nut", "nut", 0, -2, fault="blurred")),
    ],
)
def test_a_faulty_frame_says_so_everywhere(tmp_path, capsys, task, answer):
    for as_json in (False, True):
        with Printer(task, as_json, tmp_path / "log.csv") as printer:
            printer.add(Path("a.png"), answer)
    _, row, line = capsys.readouterr().out.splitlines()
    assert row.split()[1:] == ["frame:", "blurred", "a.png"]
    assert json.loads(line)["fault"] == rows_of(tmp_path / "log.csv")[0]["fault"] == "blurred"
    assert pictures.caption(answer).endswith("frame: blurred")
    assert printer.status(fail_on_reject=True) == 3


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(tmp_path, capsys):
    name = '=cmd("ü"),\x1b[2J'
    with Printer("classify", False, tmp_path / "answers.csv") as printer:
        printer.add(Path("@a.png"), Classification("m", "r", True, name, name, -1.5, -2))
        printer.add(Path("b.png"), Failure("damaged"))
    first, second = rows_of(tmp_path / "answers.csv")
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


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), ("closed pipe", 1)])
def test_a_stopped_command_accounts_for_every_image(tiny_original, parts, tmp_path, stop, status):
    count = 2000  # Their answers do not fit in a pipe, so the command cannot finish before it is stopped.
    command = [Path(sys.executable).with_name("looktwice"), "classify", *["0.png"] * count, "--json"]
    command += ["--repository", tiny_original, "--csv", tmp_path / "log.csv"]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits an ignored Ctrl-C.
    with subprocess.Popen(command, cwd=parts / "nut", stdout=PIPE, stderr=PIPE, text=True, preexec_fn=listen) as run:
        assert "known" in run.stdout.readline()
        if stop == "closed pipe":
            run.stdout.close()
        else:
            run.send_signal(stop)
            assert "not answered" in run.stdout.readlines()[-1]
        said = run.stderr.read()
    assert run.returncode == status
    assert re.fullmatch(rf"stopped after \d+ of {count} images: .*not answered\n", said)
    rows = rows_of(tmp_path / "log.csv")
    assert len(rows) >= count
    assert "not answered" in rows[-1]["error"]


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
