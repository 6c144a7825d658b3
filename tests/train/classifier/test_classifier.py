import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from looktwice.core.classifier import ClassifierSettings
from looktwice.core.errors import InputError
from looktwice.core.imaging import images
from looktwice.core.imaging.preprocessing import Preprocessing
from looktwice.dataset.classes import find_classes
from looktwice.dataset.digests import digest
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.classifier import adoption, base_models, scoring
from looktwice.train.classifier.config import ClassifierConfig, PromptConfig
from looktwice.train.classifier.cross_validation import CrossValidation, fit_head
from looktwice.train.classifier.network import BorderPrompts
from looktwice.train.classifier.prompts import are_strangers, prompt_loss, wrong_prompt_odds
from looktwice.train.classifier.text import encode_sentences
from looktwice.train.classifier.training import Training, train_classifier
from looktwice.train.classifier.vgg import WIDTH, Vgg32

BLANK = ClassifierSettings([], Preprocessing(1), None, scoring.SOFTMAX, scoring.SOFTMAX, 0, 0, None, 0)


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
    config, labels = PromptConfig(alignment=0, classification=0), torch.tensor([0])
    for wrong, expected in (([0.0, 0, 0], 0), ([50.0, 0, 0], math.log(3))):
        loss = prompt_loss(torch.tensor([[9.0, 0, 0], wrong]), torch.zeros(1, 3), labels, config)
        assert loss.item() == pytest.approx(expected, abs=1e-5)


def test_training_moves_each_class_prompt_and_not_the_empty_one(demo):
    moved = Checkpoint.load(demo / "checkpoint").network.prompts.strips.weight.abs().amax(dim=1)
    assert moved[0] == 0
    assert (moved[1:] > 0).all()


def test_a_prompt_never_trains_on_the_classes_that_stand_in_for_its_unknowns():
    classes = torch.arange(7)
    hard, even = (wrong_prompt_odds(torch.randn(7, 7), classes, paper) for paper in (False, True))
    assert not hard[are_strangers(classes[:, None], classes)].any()
    assert hard.sum(dim=1).tolist() == pytest.approx([1] * 7)
    assert even.equal(1 - torch.eye(7))


def passes(rng, count, plain=0.0, prompted=0.0):
    return scoring.Passes(*(np.repeat(rng.normal(shift, 1, (count, 1)), 4, axis=1) for shift in (plain, prompted)))


def test_the_threshold_accepts_the_share_asked_for_with_the_early_exit():
    rng, shares = np.random.default_rng(0), []
    for _ in range(200):
        settings, _ = scoring.calibrate(BLANK, passes(rng, 60), [], 0.9, share=0.25)
        shares.append((scoring.served(settings, passes(rng, 500)) >= settings.threshold).mean())
    assert np.mean(shares) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("unknown_under_prompt", "share"), [(0.0, 0.0), (-2.0, 0.5)])
def test_the_prompted_pass_counts_only_when_it_helps(unknown_under_prompt, share):
    rng = np.random.default_rng(0)
    known, unknown = passes(rng, 400), passes(rng, 400, -2.0, unknown_under_prompt)
    settings, (gain, _) = scoring.calibrate(BLANK, known, [(known, unknown)], 0.95, None)
    assert (settings.share, gain > 0) == (share, share > 0)
    assert settings.in_doubt(np.array([settings.threshold, 99])).tolist() == [share > 0, False]


def test_no_image_helps_to_score_itself(tiny_checkpoint):
    # The images have nothing in common, so a held-out one gets the head's bias alone. That is 0 only while the classes
    # stay equal in size, so each of the ten folds takes one image of each class.
    features, labels, index = torch.eye(40), torch.arange(40) // 10, torch.arange(40)
    network, banked = Checkpoint.load(tiny_checkpoint).network, torch.ones(40, dtype=torch.bool)
    validation = CrossValidation(network, labels, index, features, features, features, banked, lambda i, _: features[i])
    logit, neighbours = validation.known(index).plain[:, :2].T
    assert logit == pytest.approx(0, abs=1e-4)
    assert not neighbours.any()
    assert fit_head(features, labels, 4)(features).amax(dim=1).min() > 3


def test_a_timm_backbone_on_three_images_a_class(called, demo, tmp_path):
    for name in ("gear", "screw"):
        (tmp_path / "in" / name).mkdir(parents=True)
        for index in range(3):
            shutil.copy(demo / "classes" / name / f"{index}.png", tmp_path / "in" / name)
    command = "train", "classifier", tmp_path / "in", "--out", tmp_path / "out", "--backbone", "timm/resnet18.a1_in1k"
    said = called(*command, "--epochs", 1, "--size", 128).err
    assert "No sentences for gear, screw" in said
    assert "Only 6 parts could be held out" in said
    assert "is not used" in said
    classifier = Checkpoint.load(tmp_path / "out").decider()
    assert classifier.classify([classifier.prepare(demo / "new-parts" / "gear.png")])[0].best_class == "gear"

    (tmp_path / "in" / "gear" / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"cut\.png"):
        called(*command)


def test_real_unknowns_choose_the_share(called, parts, tiny_backbone, tmp_path):
    command = "train", "classifier", parts, "--out", tmp_path / "out", "--backbone", tiny_backbone, "--epochs", 1
    said = called(*command, "--classes", "gear,nut", "--unknown", parts / "screw", "--frame").err
    assert "Against your unknowns, the prompted pass adds" in said
    checkpoint = Checkpoint.load(tmp_path / "out")
    training, classifier = checkpoint.manifest["training"], checkpoint.decider()
    assert digest(images.load(parts / "gear" / "0.png")) in training["image_digests"]
    assert len(training["image_digests"]) == 24
    stored = training["held_out_defects"][0]
    (answer,) = classifier.classify([classifier.prepare(parts / "screw" / stored["image"])])
    assert (stored["scores"]["score"] >= answer.threshold) == answer.known
    with pytest.raises(InputError, match="both known and unknown"):
        called(*command, "--unknown", parts / "screw")


@pytest.mark.parametrize("noise", [0, 2])
def test_pictures_of_one_part_are_held_out_together(called, parts, tiny_backbone, write_image, tmp_path, noise):
    rng = np.random.default_rng(0)
    for file in sorted(parts.glob("*/[0-7].png")):
        kind, pixels = file.parent.name, np.asarray(Image.open(file))
        for shot in range(6):
            again = rng.normal(pixels, noise).clip(0, 255).astype(np.uint8)
            write_image(again, tmp_path / "in" / kind / f"{kind}{file.stem}-{shot}.png")
    command = "train", "classifier", tmp_path / "in", "--out", tmp_path / "out", "--backbone", tiny_backbone

    def train(*flags):
        said = called(*command, "--prompted-share", 0, *flags).err
        classifier = Checkpoint.load(tmp_path / "out").decider()
        answers = classifier.classify([classifier.prepare(file) for file in parts.glob("*/[89].png")])
        return sum(answer.known for answer in answers), "192 images seem to show" in said

    each_alone, named, found = train("--parts", ".+"), train("--parts", "^[^-]+"), train()
    assert each_alone[0] < 7 <= min(named[0], found[0])
    assert (each_alone[1], named[1], found[1]) == (False, False, True)
    with pytest.raises(InputError, match="shows one part"):
        called(*command, "--parts", "^[a-z]+")
    with pytest.raises(InputError, match="matches no file name"):
        called(*command, "--parts", "^tile")


def test_a_hundred_unbalanced_classes(tiny_backbone, write_image, tmp_path):
    rng = np.random.default_rng(0)
    for label in range(100):
        pattern = rng.integers(20, 235, (28, 28, 3))
        for index in range(200 if label == 0 else 5):
            write_image(
                (pattern + rng.integers(-5, 5, pattern.shape)).astype(np.uint8), tmp_path / f"{label}/{index}.png"
            )
    classes = find_classes(tmp_path)
    checkpoint = train_classifier(
        classes, ClassifierConfig(tiny_backbone, prompts=PromptConfig(0.1)), {c: [c] for c in classes}
    )
    assert checkpoint.manifest["training"]["held_out_accuracy"] > 0.9


@pytest.fixture(params=["transformers", "timm"])
def own_classifier(request, tmp_path):
    """A folder, its library's preprocessing of a picture, and its library's logits for that."""
    torch.manual_seed(0)
    if request.param == "timm":
        model = timm.create_model("resnet10t", num_classes=3).eval()
        model.pretrained_cfg |= {"input_size": (3, 48, 48), "crop_pct": 0.8, "interpolation": "bilinear"}
        timm.models.save_for_hf(
            model, tmp_path, model_config={"label_names": ["screw", "Nut", "gear"]}, safe_serialization=True
        )
        transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
        return str(tmp_path), lambda image: transform(image)[None], model
    config = transformers.ConvNextConfig(
        hidden_sizes=[8] * 4, depths=[1] * 4, id2label={0: "screw", 1: "Nut", 2: "gear"}
    )
    model, processor = (
        transformers.ConvNextForImageClassification(config).eval(),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 64}),
    )
    torch.nn.init.normal_(model.classifier.weight)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    return str(tmp_path), lambda image: processor(image, return_tensors="pt")["pixel_values"], lambda x: model(x).logits


def test_a_users_classifier_keeps_its_head_its_preprocessing_and_its_labels(own_classifier, parts, tmp_path):
    folder, preprocess, logits_of = own_classifier
    training = Training(find_classes(parts, ["gear", "nut", "screw"]), ClassifierConfig(classifier=folder, share=0))
    with pytest.raises(InputError, match="gets most of these images wrong"):
        training.fit_base()  # It is untrained.
    training.config = replace(training.config, classifier=None)
    training.fit_base()
    training.calibrate().save(tmp_path / "out")
    checkpoint = Checkpoint.load(tmp_path / "out")
    classifier, normalise = checkpoint.decider(), checkpoint.network.normalise
    image = Image.open(parts / "gear" / "0.png").resize((203, 131))
    inputs = {"pixels": classifier.prepare(image)[None], "prompt": np.zeros(1, np.int32)}
    # The library's resize rounds a few pixels the other way, by one grey level. Random weights turn that into 0.01
    # of a logit, so the pixels and the network are each held to a bound of their own.
    ours = normalise(torch.tensor(inputs["pixels"]))
    grey_levels = ((ours - preprocess(image)) * normalise.deviation).abs()
    assert grey_levels.max() < 1.01
    assert grey_levels.mean() < 0.01
    assert classifier.run("classify", inputs)["logits"][0] == pytest.approx(logits_of(ours)[0].tolist()[::-1], abs=1e-4)


def test_folders_find_their_rows_by_name_or_else_in_order():
    assert adoption.find_rows({0: "tabby, tabby cat", 1: "fire engine", 2: "x"}, ["Fire_Engine", "tabby"]) == [1, 0]
    assert adoption.find_rows({0: "LABEL_0", 1: "LABEL_1"}, ["a", "b"]) == [0, 1]
    with pytest.raises(InputError, match="'dog' must be named after"):
        adoption.find_rows({0: "cat", 1: "cow"}, ["cat", "dog"])


@pytest.mark.parametrize("method", ["softmax", "arpl", "dias"])
def test_each_base_model_learns_from_scratch_in_the_papers_mode(called, write_image, tmp_path, method):
    rng = np.random.default_rng(0)
    for index in range(40):
        write_image(
            rng.integers(0, 60, (16, 16, 3), np.uint8) + np.uint8(180 * (index % 2)),
            tmp_path / f"in/{index % 2}/{index}.png",
        )
    options = f"--preset paper --scratch {method} --scratch-epochs 60 --size 16 --epochs 2"
    options += f" --text-model {ClassifierConfig.text_model}"
    called("train", "classifier", tmp_path / "in", "--out", tmp_path / "out", *options.split())
    document = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert (document["training"]["held_out_images"], document["training"]["held_out_accuracy"]) == (8, 1)
    classifier = Checkpoint.load(tmp_path / "out").decider()
    assert classifier.classify([classifier.prepare(tmp_path / "in/1/1.png")])[0].passes == 2


def test_the_served_head_gives_arpls_logits():
    model, features = base_models.Arpl(Vgg32(), 3), torch.randn(5, WIDTH)
    (weight, bias), points = model.linear(), model.head.weight
    expected = torch.cdist(features, points) ** 2 / WIDTH - features @ points.T
    assert torch.allclose(features @ weight.T + bias + features.square().mean(1, True), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["opt", "t5"])
def test_any_text_model_encodes_a_sentence_whatever_it_is_batched_with(tmp_path, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    filler = ["a nut has six sides and a threaded hole"] * 63
    first, _, last = encode_sentences(str(tmp_path), [["a gear"], filler, ["a gear"]])
    assert torch.allclose(first, last, atol=1e-4)
    assert first.norm() == pytest.approx(1)
