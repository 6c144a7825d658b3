"""Train an open-set classifier on a split and score its test images, once for each config."""

import csv
import hashlib
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from looktwice.core.classifier import Classifier, prepare
from looktwice.core.imaging.preprocessing import Preprocessing
from looktwice.dataset.parts import part_namer
from looktwice.evaluation.open_set import Answer, Answers
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.classifier.config import ClassifierConfig
from looktwice.train.classifier.knowledge import gather
from looktwice.train.classifier.network import PromptedClassifier
from looktwice.train.classifier.text import encode_sentences
from looktwice.train.classifier.training import Training
from looktwice.train.common.loop import ResumeState
from looktwice.train.common.torch_runner import mixed_precision

from .common import WORK, data
from .splits import Split, features


@dataclass(frozen=True)
class Trial:
    """For each test image, its `truth`, the `best` and `preliminary` classes, and its score in several forms."""

    classes: list[str]
    truth: list[str]
    best: list[str]
    preliminary: list[str]
    scores: dict[str, list[float]]  # "served", "plain" and, if both passes were forced, "both".
    thresholds: dict[str, float]
    manifest: dict[str, Any]

    def metrics(self, score: str = "served") -> dict[str, float]:
        """In percent."""
        said = self.best if score in ("served", "both") else self.preliminary
        answers = Answers(
            [Answer("", *row[:1], "", *row[1:]) for row in zip(self.truth, said, self.scores[score], strict=True)],
            self.classes,
        )
        found = answers.metrics(self.thresholds.get(score, np.inf), np.ones(len(said)))
        return {name: 100 * value for name, value in found.items()}


def conceptnet_dump() -> Path:
    """The CIFAR10 and ImageNet classes' edges, as rows of the official dump."""
    dump, rows = WORK / "conceptnet-edges.csv", []
    for name in () if dump.exists() else ("cifar10", "imagenet"):
        with (data("conceptnet") / "class_edges" / f"{name}_conceptnet.csv").open() as file:
            for edge in csv.DictReader(file):
                ends = ["/c/en/" + edge[column].replace(" ", "_") for column in ("class", "concept")]
                start, end = ends if edge["relation_direction"].startswith("class") else ends[::-1]
                relation, details = f"/r/{edge['relation']}", json.dumps({"weight": float(edge["weight"])})
                rows.append(f"/a/[{relation}/,{start}/,{end}/]\t{relation}\t{start}\t{end}\t{details}\n")
        dump.write_text("".join(rows))
    return dump


def sentences(classes: Sequence[str], min_weight: float = 1.0, shuffled: bool = False) -> list[list[str]]:
    """`shuffled` deals all the sentences out at random, so that they say nothing of their class."""
    words = dict(line.split("\t") for line in (data("classes") / "tinyimagenet" / "words.txt").read_text().splitlines())
    names = [words.get(name, name) for name in classes]
    groups = [found or [name] for name, found in gather(names, [conceptnet_dump()], min_weight, WORK).items()]
    pool = [sentence for group in groups for sentence in group]
    random.Random(0).shuffle(pool)
    return [[pool.pop() for _ in group] for group in groups] if shuffled else groups


def trial(
    split: Split, config: ClassifierConfig, both_passes: bool = False, keep: Path | None = None, **knowledge: Any
) -> Trial:
    """A base model from scratch is trained once for all the prompts that are tried on it."""

    def key(*described: object) -> str:
        return hashlib.sha256(repr(described).encode()).hexdigest()[:16]

    file = WORK / "trials" / f"{key(split, config, both_passes, knowledge)}.json"
    if file.exists() and (not keep or keep.exists()):
        return Trial(**json.loads(file.read_bytes()))
    training, paths = Training(split.training, config, (), part_namer(split.parts)), [path for path, _ in split.test]
    if not config.scratch:
        _remember(training.network, config.backbone, [*training.images.paths, *paths])
    training.fit_base(
        ResumeState(WORK / "base-models" / key(split.training, config.scratch, config.size, config.seed), "")
    )
    if config.share != 0:
        training.fit_prompts(encode_sentences(config.text_model, sentences(training.names, **knowledge)))
    checkpoint = training.calibrate()
    if keep:
        checkpoint.save(keep)
    result = _score(checkpoint, split, both_passes)
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(vars(result)))
    return result


def _score(checkpoint: Checkpoint, split: Split, both_passes: bool) -> Trial:
    """Through `core`'s own decision. The backbone runs in mixed precision, as it does in training."""
    network, classifier = checkpoint.network, checkpoint.decider()
    assert isinstance(network, PromptedClassifier)
    settings, device, softmax = classifier.settings, network.bank.device, []

    @torch.no_grad()
    def run(_: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        pixels, prompt = (torch.tensor(inputs[name], device=device) for name in ("pixels", "prompt"))
        with mixed_precision(device):
            found = network.features(pixels, prompt)
        logits, nearness = network.read(found, prompt)
        if not prompt.any():
            softmax.extend(zip(logits.softmax(dim=1).amax(dim=1).tolist(), logits.amax(dim=1).tolist(), strict=True))
        return {"logits": logits.cpu().numpy(), "nearness": nearness.cpu().numpy(), "seen": inputs["pixels"]}

    answers = Classifier(run, settings).classify([classifier.prepare(path) for path, _ in split.test], both_passes)
    score, plain = np.array([[answer.score, answer.plain_score] for answer in answers]).T
    scores = {"served": np.where(settings.in_doubt(plain), score, plain), "plain": plain}
    scores |= dict(zip(("softmax", "logit"), np.array(softmax).T, strict=True)) | (
        {"both": score} if both_passes else {}
    )
    return Trial(
        list(settings.classes),
        [name for _, name in split.test],
        [answer.best_class for answer in answers],
        [answer.preliminary_class for answer in answers],
        {name: values.tolist() for name, values in scores.items()},
        {"served": settings.threshold},
        checkpoint.manifest,
    )


def _remember(network: PromptedClassifier, backbone: str, paths: Sequence[Path]) -> None:
    """Answer the unprompted pass over these images from the feature cache."""
    size, compute = network.shape.size, network.features
    keys = (hash(prepare(path, Preprocessing(size), None).tobytes()) for path in paths)
    stored = dict(zip(keys, features(paths, backbone, size), strict=True))

    def recall(pixels: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        if prompt.any():
            return compute(pixels, prompt)
        return torch.stack([stored[hash(each.tobytes())] for each in pixels.cpu().numpy()]).to(pixels.device)

    network.features = recall


def with_prompts(config: ClassifierConfig, **changes: Any) -> ClassifierConfig:
    return replace(config, prompts=replace(config.prompts, **changes))


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
