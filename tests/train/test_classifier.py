import math
import shutil

import numpy as np
import pytest
import torch

from looktwice.core.errors import InputError
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.classifier.network import BorderPrompts
from looktwice.train.classifier.prompts import PromptRecipe, prompt_loss
from looktwice.train.classifier.scoring import calibrate, held_out_signals
from looktwice.train.classifier.training import Recipe, train_classifier


def test_a_prompt_is_the_papers_frame():
    prompts = BorderPrompts(classes=2, size=224, border=30)
    assert prompts.strips.weight.shape[1] == 69_840
    prompts.strips.weight.data[1:] = 1
    none, frame = prompts(torch.tensor([0, 2]))
    assert not none.any()
    assert frame.max() == 1
    assert frame.sum() == 69_840
    assert not frame[:, 30:-30, 30:-30].any()


def test_suppression_is_the_divergence_from_uniform():
    recipe, labels = PromptRecipe(alignment=0, classification=0), torch.tensor([0])
    for wrong, expected in (([0.0, 0, 0], 0), ([50.0, 0, 0], math.log(3))):
        loss = prompt_loss(torch.tensor([[9.0, 0, 0], wrong]), torch.zeros(1, 3), labels, recipe)
        assert loss.item() == pytest.approx(expected, abs=1e-5)


def test_training_moves_each_class_prompt_and_not_the_empty_one(demo):
    moved = Checkpoint.load(demo / "checkpoint").network.prompts.strips.weight.abs().amax(dim=1)
    assert moved[0] == 0
    assert (moved[1:] > 0).all()


def test_the_threshold_accepts_the_share_asked_for():
    rng, shares = np.random.default_rng(0), []
    for _ in range(200):
        weights, offset, threshold = calibrate(rng.normal(size=(60, 3)), 0.9)
        shares.append((rng.normal(size=(500, 3)) @ weights + offset >= threshold).mean())
    assert np.mean(shares) == pytest.approx(0.9, abs=0.015)


def test_no_image_helps_to_score_itself():
    features, labels = torch.eye(20), torch.arange(20) // 10  # Nothing in common, so nothing to go on.
    _, signals = held_out_signals(features, labels, torch.ones(20, dtype=torch.bool), torch.arange(20), 1)
    assert np.abs(signals).max() < 0.01


def test_a_timm_backbone_on_three_images_a_class(demo, tmp_path, capsys):
    for name in ("gear", "screw"):
        (tmp_path / "in" / name).mkdir(parents=True)
        for index in range(3):
            shutil.copy(demo / "classes" / name / f"{index}.png", tmp_path / "in" / name)
    recipe = Recipe(backbone="timm/resnet18.a1_in1k", prompts=PromptRecipe(epochs=1))
    train_classifier(tmp_path / "in", recipe).save(tmp_path / "out")
    said = capsys.readouterr().err
    assert "No sentences for gear, screw" in said
    assert "Only 6 images could be held out" in said
    classifier = Checkpoint.load(tmp_path / "out").decider()
    assert classifier.classify([classifier.prepare(demo / "new-parts" / "gear.png")])[0].best_class == "gear"

    (tmp_path / "in" / "gear" / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"cut\.png"):
        train_classifier(tmp_path / "in", recipe)
