import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

BOTH = {"image", "model", "release", "threshold", "fault"}


def test_the_demo_answers_rightly_and_draws_it(demo, home):
    lines = [line.split() for line in (home / "demo.txt").read_text().splitlines() if " -> " in line]
    expected = {"spring": "unknown", "key": "unknown", "scratch": "fail", "good": "pass", "no-hole": "fail"}
    assert len(lines) == 12
    assert lines[-1][3:5] == ["missing", "feature,"]
    assert [line[2] for line in lines] == [expected.get(line[0], line[0]) for line in lines]
    assert all(Image.open(demo / name).width > 1000 for name in ("classify.png", "inspect.png"))


def test_classify_prints_the_contract(looktwice, repository, demo):
    (record,) = looktwice("classify", demo / "new-parts" / "spring.png", "--repository", repository, "--json").records
    assert set(record) == BOTH | {"known", "label", "best_class", "preliminary_class", "score", "plain_score", "passes"}
    assert (record["known"], record["label"]) == (False, None)


def test_inspect_with_no_repository_builds_the_default_once(looktwice, demo, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"")
    images = [demo / "plates" / "0-scratch.png", tmp_path / "cut.png", demo / "plates" / "1-good.png"]
    example = ["--support", demo / "support.png", "--mask", demo / "support-mask.png"]
    first = looktwice("inspect", *images, *example, "--out", tmp_path / "masks", "--json", status=1)
    caught, failed, passed = first.records
    fields = {"verdict", "defect", "found", "confidence", "p_forward", "p_reverse", "cycle_iou", "regions", "mask"}
    assert set(caught) == set(passed) == BOTH | fields | {"segmenter"}
    assert failed == {"image": str(images[1]), "error": "the file is empty"}
    assert (caught["verdict"], passed["verdict"], passed["mask"], passed["p_reverse"]) == ("fail", "pass", None, None)
    mask = np.asarray(Image.open(caught["mask"]))
    assert (mask.shape, np.unique(mask).tolist()) == ((256, 256), [0, 255])
    assert (mask > 0).sum() == sum(region["area"] for region in caught["regions"])
    second = looktwice("inspect", images[0], *example)
    assert "Building" in first.stderr
    assert "Building" not in second.stderr
    assert second.stdout.splitlines()[1].split()[:4] == ["fail", "defect:", "1", "found"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("classify a.png", "either --repository"),
        ("classify a.png --repository {demo}/checkpoint", "but a checkpoint"),
        ("inspect a.png", "give --support"),
        ("inspect a.png --support b.png", "one --mask for each"),
        ("inspect a.png --support {demo}/support.png --mask 0,0,0,0 --repository {demo}/repository", "mask is empty"),
        ("train classifier {demo}/classes --out {demo}/plates", "will not write into"),
        ("enroll {demo}/plates --out {demo}/new", "neither marked nor"),
        ("train segmenter {demo}/plates --out {demo}/new --init a --backbone b", "its own backbone"),
        ("export --out {demo}/new --precision int8", "add --images"),
        ("engines {demo}/repository", "export with --target tensorrt"),
        ("rollback {demo}/repository --model classify", "no earlier release"),
        ("serve {demo}/plates", "not a looktwice repository"),
    ],
)
def test_a_wrong_call_exits_with_2(looktwice, demo, arguments, cause):
    assert cause in looktwice(*(word.format(demo=demo) for word in arguments.split()), status=2).stderr


def test_info_describes_a_checkpoint_a_repository_and_a_server(called, demo, repository, triton):
    assert "classes: bracket, gear, nut, screw" in called("info", demo / "checkpoint").out
    stored, served = (called("info", *where, "--json").out for where in ([repository], ["--url", triton.url]))
    assert stored == served
    assert list(json.loads(served.splitlines()[-1])["defects"]) == ["scratch", "stain", "unknown"]


def test_help_imports_nothing_heavy():
    code = "import sys, looktwice.cli.main; print(*{'numpy', 'PIL', 'grpc', 'torch', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    ("damage", "cause"),
    [("sys.modules['pytriton'] = None", '"triton" extra'), ("import numpy; numpy.__version__ = '2.1'", "numpy<2")],
)
def test_serve_explains_a_wrong_install_in_one_line(tiny, damage, cause):
    code = f"import sys; import tritonclient.grpc, cv2; {damage}; from looktwice.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "serve", tiny], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
