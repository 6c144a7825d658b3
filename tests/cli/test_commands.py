import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from looktwice.cli.mask_files import MaskFiles
from looktwice.client import Finding, Inspection

BOTH = {"image", "model", "release", "threshold"}


def test_the_demo_answers_rightly_and_draws_it(demo, home):
    lines = [line.split() for line in (home / "demo.txt").read_text().splitlines() if " -> " in line]
    expected = {"spring": "unknown", "key": "unknown", "scratch": "fail", "good": "pass"}
    assert len(lines) == 11
    assert [line[2] for line in lines] == [expected.get(line[0], line[0]) for line in lines]
    assert all(Image.open(demo / name).width > 1000 for name in ("classify.png", "inspect.png"))


def test_classify_prints_the_contract(looktwice, repository, demo):
    (record,) = looktwice("classify", demo / "new-parts" / "spring.png", "--repository", repository, "--json").records
    assert set(record) == BOTH | {"known", "label", "best_class", "preliminary_class", "score"}
    assert (record["known"], record["label"]) == (False, None)


def test_inspect_with_no_repository_builds_the_default_once(looktwice, demo, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"")
    images = [demo / "plates" / "0-scratch.png", tmp_path / "cut.png", demo / "plates" / "1-good.png"]
    example = ["--support", demo / "support.png", "--mask", demo / "support-mask.png"]
    first = looktwice("inspect", *images, *example, "--out", tmp_path / "masks", "--json", status=1)
    caught, failed, passed = first.records
    fields = {"verdict", "defect", "found", "confidence", "p_forward", "p_reverse", "cycle_iou", "regions", "mask"}
    assert set(caught) == set(passed) == BOTH | fields
    assert failed == {"image": str(images[1]), "error": "the file is empty"}
    assert (caught["verdict"], passed["verdict"], passed["mask"], passed["p_reverse"]) == ("fail", "pass", None, None)
    mask = np.asarray(Image.open(caught["mask"]))
    assert (mask.shape, np.unique(mask).tolist()) == ((256, 256), [0, 255])
    assert (mask > 0).sum() == sum(region["area"] for region in caught["regions"])
    second = looktwice("inspect", images[0], *example)
    assert "Building" in first.stderr
    assert "Building" not in second.stderr
    assert "fail  defect: found" in second.stdout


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
        ("export --out {demo}/new --target tensorrt", "not supported"),
        ("serve {demo}/plates", "not a looktwice repository"),
    ],
)
def test_a_wrong_call_exits_with_2(looktwice, demo, arguments, cause):
    assert cause in looktwice(*(word.format(demo=demo) for word in arguments.split()), status=2).stderr


def test_evaluate_pairs(looktwice, triton, product, tmp_path):
    shutil.copytree(product, tmp_path / "p")
    support = "p/images/stain/0.png,p/masks/stain/0.png"
    (tmp_path / "pairs.csv").write_text(
        "product,defect,kind,support_image,support_mask,query_image,query_mask\n"
        f"plate,stain,positive,{support},p/images/stain/1.png,p/masks/stain/1.png\n"
        f"plate,stain,good,{support},p/images/good/1.png,\n"
    )
    said = looktwice("evaluate", tmp_path / "pairs.csv", "--url", triton.url, "--good", 2, "--out", tmp_path).stdout
    assert "PES" in said
    assert json.loads((tmp_path / "results.json").read_text())["rates"][-1]["pes"]["value"] == 1
    assert (tmp_path / "curve.png").exists()


def test_evaluate_a_product(looktwice, repository, product):
    row = looktwice("evaluate", product, "--repository", repository, "--model", "plates", "--json").records[-1]
    assert (row["cases"], row["catch"]["value"], row["named"]["value"]) == (34, 1, 1)
    assert row["yield"]["value"] > 0.9


def test_masks_never_share_a_file_or_leave_their_folder(tmp_path):
    paths = [Path("a/x.png"), Path("a/x.jpg"), Path("b/x.png")]
    findings = tuple(Finding(name, True, 1, 0, 1, mask=np.ones((2, 2), bool)) for name in ("../../up", "a/b", "a_b"))
    files = MaskFiles(tmp_path, paths)
    written = {file.resolve() for path in paths for file in files.write(path, Inspection("", "", findings)).values()}
    assert len(written) == 9
    assert all(file.is_relative_to(tmp_path) for file in written)
