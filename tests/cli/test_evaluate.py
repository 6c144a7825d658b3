import json
import re
import shutil

import pytest

from looktwice.client import Embedded, InputError


@pytest.fixture
def pairs(product, tmp_path):
    shutil.copytree(product, tmp_path / "p")
    support = "p/images/stain/0.png,p/masks/stain/0.png"
    rows = [f"plate,<b>stain,good,{support},p/images/good/{number}.png," for number in range(4)]
    rows += [f"plate,<b>stain,positive,{support},p/images/stain/1.png,p/masks/stain/1.png"]
    header = "product,defect,kind,support_image,support_mask,query_image,query_mask"
    (tmp_path / "pairs.csv").write_text("\n".join([header, *rows]))
    return tmp_path / "pairs.csv"


def pictures_in(report):
    page = report.read_text()
    assert not re.search(r"<script|<link|https?://|<b>stain", page)
    return [section.count('<img src="data:image/') for section in page.split("<h2>")]


def test_pairs(called, triton, pairs, tmp_path):
    assert "PES" in called("evaluate", pairs, "--url", triton.url, "--good", 2, "--out", tmp_path).out
    assert json.loads((tmp_path / "results.json").read_text())["rates"][-1]["pes"]["value"] == 1
    assert (tmp_path / "curve.png").exists()
    assert pictures_in(tmp_path / "report.html") == [2, 0, 0, 0]
    for threshold, galleries in ((0, [0, 4]), (1, [1, 0])):
        called("evaluate", pairs, "--url", triton.url, "--threshold", threshold, "--out", tmp_path)
        assert pictures_in(tmp_path / "report.html")[2:] == galleries


def test_classes_with_a_folder_of_unknowns(called, triton, demo, tmp_path):
    for name in ("gear", "nut", "spring"):
        (tmp_path / "in" / name).mkdir(parents=True)
        shutil.copy(demo / "new-parts" / f"{name}.png", tmp_path / "in" / name)
    shutil.copy(demo / "new-parts" / "key.png", tmp_path / "in" / "nut")  # Mislabelled.
    said = called("evaluate", tmp_path / "in", "--url", triton.url, "--json", "--out", tmp_path).out
    rates = json.loads(said.splitlines()[-1])
    assert (rates["unknown_images"], rates["false_accept"]["value"]) == (1, 0)
    assert rates["accepted"]["value"] == pytest.approx(2 / 3)
    assert pictures_in(tmp_path / "report.html") == [2, 0, 0, 0, 1]


def test_a_classifier_gets_a_new_threshold_with_no_retraining(called, tiny, parts):
    command = "evaluate", parts, "--repository", tiny
    assert "has the new threshold" in called(*command, "--calibrate", 0.5).err
    assert json.loads(called(*command, "--json").out.splitlines()[-1])["accepted"]["value"] == pytest.approx(0.5)
    with pytest.raises(InputError, match="takes 99 known images"):
        called(*command, "--calibrate", 0.99)


def test_a_product_and_a_gate_get_new_thresholds(called, repository, product, pairs, tmp_path):
    copy = shutil.copytree(repository, tmp_path / "copy")
    on = "--repository", copy, "--model", "plates", "--json"
    row = json.loads(called("evaluate", product, *on, "--calibrate", 0.5, "--out", tmp_path).out.splitlines()[-1])
    assert (row["cases"], row["catch"]["value"], row["named"]["value"]) == (34, 1, 1)
    assert row["yield"]["value"] > 0.9
    assert pictures_in(tmp_path / "report.html")[0] == 1
    good = Embedded(copy).inspect_many(sorted(product.glob("images/good/*")), model="plates")
    assert [answer.verdict for answer in good].count("pass") == 13
    called("evaluate", pairs, *on, "--calibrate", 0.5)
    assert json.loads(called("evaluate", pairs, *on).out.splitlines()[-1])["yield"]["value"] == 0.5
