"""The small preset with a far smaller network, overfitted to a few drawn images that each show two defects."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from looktwice.client import Client, InputError
from looktwice.core.imaging import masks
from looktwice.dataset.digests import digest
from looktwice.dataset.examples import make_request
from looktwice.dataset.reading import read_product
from looktwice.dataset.samples import Sample
from looktwice.export.exporter import export
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.dinov import gates, losses
from looktwice.train.dinov.config import PRESETS, DinovShape
from looktwice.train.dinov.training import train_segmenter
from looktwice.train.matcher.default import GATES


def drawn(seed, marked=True):
    rng = np.random.default_rng(seed)
    image, marks = rng.normal(128, 4, (112, 112, 3)).astype(np.uint8), {}
    for (name, level), top in zip((("pit", 20), ("burr", 240)), rng.permutation([10, 66]), strict=True):
        if marked:
            marks[name], left = np.zeros((112, 112), bool), rng.integers(8, 70)
            marks[name][top : top + 32, left : left + 32] = True
            image[marks[name]] = level
    return image, marks


@pytest.fixture(scope="module")
def plant(tmp_path_factory, write_image):
    root, coco = tmp_path_factory.mktemp("plant"), {"images": [], "annotations": []}
    for number in range(30):
        image, marks = drawn(number, marked=number < 4)
        coco["images"].append({"id": number, "file_name": write_image(image, root / f"{number}.png").name})
        for name, mask in marks.items():
            coco["annotations"].append({"image_id": number, "category_id": name, "bbox": masks.regions(mask)[1][0].box})
    (root / "coco.json").write_text(json.dumps(coco | {"categories": [{"id": n, "name": n} for n in ("pit", "burr")]}))
    return root


@pytest.fixture(scope="module")
def trained(plant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov")
    torch.manual_seed(0)
    config = transformers.SwinConfig(embed_dim=16, depths=[1] * 4, num_heads=[1] * 4, window_size=2, drop_path_rate=0)
    transformers.SwinModel(config).save_pretrained(folder / "swin")
    config = replace(PRESETS["small"], backbone=str(folder / "swin"), shape=DinovShape(64, 64, 1, 2, 4, 64), steps=150)
    config = replace(config, learning_rate=1.5e-3, batch=4, recompute=True)
    train_segmenter({plant: read_product(plant)}, folder / "checkpoint", config, str)
    return folder / "checkpoint"


def test_swapping_the_support_swaps_the_mask(trained):
    inspector, (support, marks), (query, truth) = Checkpoint.load(trained).decider(), drawn(0), drawn(1)
    for name, other in (("pit", "burr"), ("burr", "pit")):
        (finding,) = inspector.inspect(query, make_request([(support, marks[name])])).findings
        assert (finding.segmenter, finding.found) == ("trained", True)
        assert min(masks.iou(finding.mask, truth[name]), finding.cycle_iou) > 0.7
        assert masks.iou(finding.mask, truth[other]) < 0.05


def test_the_general_segmenter_is_tried_against_its_own_threshold(trained):
    checkpoint, (support, marks) = Checkpoint.load(trained), drawn(0)
    checkpoint.manifest["settings"]["trained_gates"]["default"]["threshold"] = 1.0
    (finding,) = checkpoint.decider().inspect(drawn(1)[0], make_request([(support, marks["pit"])])).findings
    assert (finding.segmenter, finding.found, finding.threshold) == ("general", True, GATES["default"].threshold)


def test_thresholds_are_calibrated_and_otherwise_the_papers():
    factors = np.random.default_rng(0).uniform(size=(400, 3))
    trained, general = gates.choose_gates(GATES, factors, "paper")
    assert (trained["off"].threshold, general["default"]) == (pytest.approx(0.975, abs=0.02), GATES["default"])
    trained, general = gates.choose_gates(GATES, factors[:5], "paper")
    assert (trained["default"].threshold, general["default"].threshold) == (0.18, 0.015)


def test_a_threshold_stays_under_one():
    trained, _ = gates.choose_gates(GATES, np.random.default_rng(0).uniform(0.9, 1, size=(20, 3)), "small")
    assert trained["off"].threshold < 1


def test_a_box_asks_only_that_the_mask_reach_its_sides():
    box = torch.zeros(1, 6, 6)
    box[0, 1:5, 1:5] = 1
    diagonal, corner = 20 * (box * torch.eye(6)) - 10, torch.full((1, 6, 6), -10.0)
    corner[0, 1, 1] = 10
    assert (losses.projected(diagonal.flatten(1), box) > 0).equal(box.flatten(1) > 0)
    assert (losses.projected(corner.flatten(1), box) > 0).sum() == 1


def test_an_image_with_no_mask_is_never_shown_as_normal(trained, plant, write_image, tmp_path, capsys):
    image = drawn(50)[0]
    samples = [*read_product(plant), Sample(write_image(image, tmp_path / "ng.png"), ("pit",))]
    config = replace(PRESETS["small"], steps=1, batch=4)
    checkpoint = train_segmenter({plant: samples}, tmp_path / "out", config, str, init=trained)
    assert "Leaving out 1 image(s)" in capsys.readouterr().err
    assert digest(image) not in checkpoint.manifest["training"]["image_digests"]
    with pytest.raises(InputError, match="needs defects with masks or boxes"):
        train_segmenter({plant: samples[-20:]}, tmp_path / "out", config, str, init=trained)


def test_it_is_enrolled_exported_and_served(called, trained, plant, tmp_path):
    said = called("enroll", plant, "--segmenter", trained, "--out", tmp_path / "enrolled").out
    assert "from 19 held-out good images" in said
    checkpoint = Checkpoint.load(tmp_path / "enrolled")
    (release,) = export({"inspect": checkpoint}, tmp_path / "repository")
    assert {"propose", "prompt", "rank"} < set(release["graphs"])
    (support, marks), (query, truth) = drawn(0), drawn(2)
    expected = checkpoint.decider().inspect(query, make_request([(support, marks["burr"])])).findings[0]
    with server.serve(tmp_path / "repository") as running, Client(running.url) as client:
        (finding,) = client.inspect(query, [(support, marks["burr"])]).findings
        assert (finding.segmenter, finding.confidence) == ("trained", pytest.approx(expected.confidence, abs=1e-3))
        for finding in client.inspect(query, defects=["pit", "burr"]).findings:
            assert finding.segmenter == "trained"
            assert masks.iou(finding.mask, truth[finding.defect]) > 0.5
        assert client.inspect(query, defects=["pit"], segmenter="general").findings[0].segmenter == "general"
        assert client.inspect(drawn(99, marked=False)[0], defects=["pit", "burr"]).verdict == "pass"
        with pytest.raises(InputError, match="no 'other' segmenter"):
            client.inspect(query, segmenter="other")


def test_two_processes_go_on_from_a_checkpoint_with_no_network(offline, trained, plant, tmp_path):
    launch = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 -m looktwice.cli train segmenter"
    said = offline(
        sys.executable, *launch.split(), plant, "--init", trained, "--steps", 2, "--out", tmp_path / "out"
    ).stderr
    assert said.count("Wrote") == 1
    before, after = (Checkpoint.load(folder).network.trained.queries for folder in (trained, tmp_path / "out"))
    assert 0 < (after - before).abs().max() < 0.01
