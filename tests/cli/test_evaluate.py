import json
import re
import shutil

import numpy as np
import pytest

from looktwice.client import Embedded, InputError
from looktwice.core.imaging import images
from looktwice.dataset.synthetic import drawings


@pytest.fixture
def pairs(product, tmp_path):
    shutil.copytree(product, tmp_path / "p")
    support = "p/images/stain/0.png,p/masks/stain/0.png"
    rows = [f"plate,<b>stain,good,{support},p/images/good/{number}.png," for number in range(4)]
    rows += [f"plate,<b>stain,positive,{support},p/images/stain/1.png,p/masks/stain/1.png"]
    header = "product,defect,kind,support_image,support_mask,query_image,query_mask"
    (tmp_path / "pairs.csv").write_text("\n".join([header, *rows]))
    return tmp_path / "pairs.csv"


@pytest.fixture(scope="module")
def sorted_plates(tmp_path_factory, write_image):
    """Plates that no model has seen, sorted into OK and NG folders."""
    rng, root = np.random.default_rng(7), tmp_path_factory.mktemp("sorted")
    for folder, defect, count in (("OK", None, 10), ("NG", "stain", 2)):
        for index in range(count):
            write_image(drawings.plate(rng, defect, (168, 168))[0], root / folder / f"{index}.png")
    return root


def pictures_in(report):
    """The number of curves, and then of pictures in each gallery."""
    page = report.read_text()
    assert not re.search(r"<script|<link|https?://|<b>stain", page)
    sections = [section for section in page.split("<h2>")[1:] if "<table>" not in section]
    return [section.count('<img src="data:image/') for section in sections]


def total(printed):
    return json.loads(printed.out.splitlines()[-1])


def out_of(rate):
    return rate["count"], rate["of"]


def test_pairs(called, triton, pairs, tmp_path):
    said = called("evaluate", pairs, "--url", triton.url, "--good", 2, "--out", tmp_path).out
    assert re.match(r" escapes +0 of 1 .*\n false rejects +0 of 4 .*\n recall +1 of 1 ", said)
    assert "PES" in said
    assert json.loads((tmp_path / "results.json").read_text())["rates"][-1]["pes"]["value"] == 1
    assert (tmp_path / "curve.png").exists()
    assert pictures_in(tmp_path / "report.html") == [2, 0, 0]
    for threshold, galleries in ((0, [0, 4]), (1, [1, 0])):
        called("evaluate", pairs, "--url", triton.url, "--threshold", threshold, "--out", tmp_path)
        assert pictures_in(tmp_path / "report.html")[1:] == galleries


def test_a_black_query_is_counted_and_does_not_end_the_run(called, triton, pairs, write_image, tmp_path):
    write_image(np.zeros((168, 168), np.uint8), tmp_path / "p" / "images" / "good" / "0.png")
    row = total(called("evaluate", pairs, "--url", triton.url, "--json", "--out", tmp_path))
    assert (row["frame_faults"], out_of(row["false_rejects"])) == (1, (1, 4))


def test_classes_with_a_folder_of_unknowns(called, triton, demo, tmp_path):
    for name in ("gear", "nut", "spring"):
        (tmp_path / "in" / name).mkdir(parents=True)
        shutil.copy(demo / "new-parts" / f"{name}.png", tmp_path / "in" / name)
    shutil.copy(demo / "new-parts" / "key.png", tmp_path / "in" / "nut")  # Mislabelled.
    rates = total(called("evaluate", tmp_path / "in", "--url", triton.url, "--json", "--out", tmp_path))
    assert (rates["unknown_images"], rates["false_accept"]["value"]) == (1, 0)
    assert rates["accepted"]["value"] == pytest.approx(2 / 3)
    assert (out_of(rates["escapes"]), out_of(rates["false_rejects"])) == ((0, 1), (1, 3))
    assert pictures_in(tmp_path / "report.html") == [2, 0, 0, 1]


def test_ok_and_ng_folders_over_the_network(called, triton, embedded, sorted_plates, product, write_image, tmp_path):
    root = shutil.copytree(sorted_plates, tmp_path / "in")
    write_image(images.load(product / "images" / "stain" / "0.png"), root / "NG" / "learned.bmp")
    row = total(called("evaluate", root, "--url", triton.url, "--model", "plates", "--json", "--out", tmp_path))
    assert (row["trained_on"], row["cases"], out_of(row["escapes"])) == (1, 12, (0, 2))
    assert row["false_rejects"]["of"] == 10

    results = json.loads((tmp_path / "results.json").read_text())
    assert results["trained_on"] == [str(root / "NG" / "learned.bmp")]
    case = results["cases"][0]
    served = embedded.inspect(case["image"], model="plates").findings
    assert results["thresholds"] == pytest.approx({finding.defect: finding.threshold for finding in served})
    assert [each["confidence"] for each in case["findings"]] == pytest.approx([f.confidence for f in served], abs=1e-4)


@pytest.fixture
def new_parts(tmp_path, write_image):
    """Six images of each of `tiny`'s classes that it has not seen: two pictures each of three parts."""
    rng = np.random.default_rng(11)
    for kind in drawings.KNOWN:
        for index in range(6):
            name = f"{kind}{index // 2}_{index}.png"
            write_image(drawings.hardware(rng, kind)[::4, ::4], tmp_path / "new" / kind / name)
    return tmp_path / "new"


def test_a_classifier_gets_a_new_threshold_with_no_retraining(called, tiny, new_parts):
    command = "evaluate", new_parts, "--repository", tiny
    old = Embedded(tiny).describe("classify")["threshold"]
    said = called(*command, "--calibrate", 0.5).err
    assert f"threshold {old:.6g} -> {Embedded(tiny).describe('classify')['threshold']:.6g}" in said
    assert total(called(*command, "--json"))["accepted"]["value"] == pytest.approx(0.5)
    with pytest.raises(InputError, match="takes 99 known images"):
        called(*command, "--calibrate", 0.99)
    with pytest.raises(InputError, match=f"takes 19 .* not {3 * len(drawings.KNOWN)}"):
        called(*command, "--calibrate", 0.95, "--parts", r"^[^_]+")


def test_a_classifier_that_would_accept_known_strangers_needs_confirming(called, tiny, new_parts):
    command = "evaluate", new_parts, "--repository", tiny, "--calibrate"
    strangers = (new_parts / drawings.KNOWN[0]).rename(new_parts / "stranger")
    called(*command, 0.06)
    shutil.rmtree(strangers)  # The release must remember them.
    strict = Embedded(tiny).describe("classify")
    with pytest.raises(InputError, match="unknown images that this release is known to catch"):
        called(*command, 0.9)
    assert Embedded(tiny).describe("classify") == strict
    assert "Warning" in called(*command, 0.9, "--yes").err
    assert Embedded(tiny).describe("classify")["threshold"] < strict["threshold"]


def test_what_cannot_be_measured_is_refused(called, tiny, parts, new_parts):
    with pytest.raises(InputError, match="was trained on all"):
        called("evaluate", parts, "--repository", tiny)
    assert total(called("evaluate", parts, "--repository", tiny, "--include-trained", "--json"))["trained_on"] == 0
    with pytest.raises(InputError, match="matches no file name"):
        called("evaluate", new_parts, "--repository", tiny, "--parts", "tile")
    (new_parts / drawings.KNOWN[0] / "broken.png").write_text("no picture")
    with pytest.raises(InputError, match=r"broken\.png"):
        called("evaluate", new_parts, "--repository", tiny)


def test_a_classifier_is_measured_on_the_test_split(called, tiny, parts, new_parts, tmp_path):
    shutil.copytree(parts, tmp_path / "set" / "train")
    new_parts.rename(tmp_path / "set" / "test")
    command = "evaluate", tmp_path / "set", "--repository", tiny, "--json"
    for splits, trained_on in (([], 0), (["--split", "train,test"], 48)):
        row = total(called(*command, *splits))
        assert (row["known_images"], row["trained_on"]) == (24, trained_on)


def test_a_product_keeps_catching_its_defects_whatever_is_called_good(
    called, repository, sorted_plates, write_image, tmp_path
):
    copy = shutil.copytree(repository, tmp_path / "copy")
    good = shutil.copytree(sorted_plates / "OK", tmp_path / "in" / "OK")
    command = "evaluate", good.parent, "--repository", copy, "--model", "plates", "--calibrate", 0.9

    def verdicts(folder):
        answers = Embedded(copy).inspect_many(sorted((sorted_plates / folder).iterdir()), model="plates")
        return [answer.verdict for answer in answers]

    write_image(np.zeros((168, 168), np.uint8), good / "black.png")
    assert "black.png, a frame fault" in called(*command).err
    assert verdicts("NG") == ["fail"] * 2
    assert verdicts("OK").count("pass") >= 9

    served = Embedded(copy).describe("plates")
    shutil.copy(sorted_plates / "NG" / "0.png", good / "mislabelled.png")
    with pytest.raises(InputError, match=r"be mislabelled: \S*mislabelled\.png"):
        called(*command)

    # Where all are stained, none is an outlier, and none is labelled. The release knows its defects from enrolment.
    rng = np.random.default_rng(8)
    for path in good.iterdir():
        write_image(drawings.plate(rng, "stain", (168, 168))[0], path)
    with pytest.raises(InputError, match=r"would pass \d+ of the \d+ defects"):
        called(*command)
    assert Embedded(copy).describe("plates") == served


def test_a_gate_gets_a_new_threshold_that_still_finds_its_supports(called, repository, pairs, tmp_path):
    copy = shutil.copytree(repository, tmp_path / "copy")
    command = "evaluate", pairs, "--repository", copy, "--json"
    alone = Embedded(copy).describe("inspect")["segmenters"]
    assert "4 or more good: threshold 0.525 -> " in called(*command, "--good", 4, "--calibrate", 0.5).err
    assert Embedded(copy).describe("inspect")["segmenters"] == alone
    assert total(called(*command, "--good", 4))["yield"]["value"] == 0.5

    # Stained plates filed as good, and no positive pair: the two supports are all the known defects.
    header = pairs.read_text().splitlines()[0]
    rows = [
        f"plate,stain,good,p/images/stain/{support}.png,p/masks/stain/{support}.png,p/images/stain/{query}.png,"
        for support in (0, 1)
        for query in range(4)
    ]
    pairs.write_text("\n".join([header, *rows]))
    with pytest.raises(InputError, match=r"known to catch|would pass everything"):
        called(*command, "--calibrate", 0.8)
