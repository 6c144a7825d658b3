"""The open-set splits, and backbone features of their images, computed once."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import load_file, save_file

from looktwice.core.classifier import prepare
from looktwice.core.imaging.preprocessing import Preprocessing
from looktwice.train.common import pretrained
from looktwice.train.common.torch_runner import mixed_precision

from .common import ROOT, WORK, data

# Every unknown class has a close relative among the known ones.
NEAR = [
    {"known": ["automobile", "cat", "deer", "airplane"], "unknown": ["truck", "dog", "horse", "bird"]},
    {"known": ["truck", "dog", "horse", "bird"], "unknown": ["automobile", "cat", "deer", "airplane"]},
]
SETS = ("cifar10", "cifar+10", "cifar+50", "tinyimagenet", "near")

Classes = dict[str, list[Path]]


@dataclass(frozen=True)
class Split:
    training: Classes
    known: Classes
    unknown: Classes
    parts: str | None = None  # See `part_namer`.

    @property
    def test(self) -> list[tuple[Path, str]]:
        return [(path, name) for name, paths in (self.known | self.unknown).items() for path in paths]


def sample(folder: Path, count: int | None = None) -> list[Path]:
    """At random: CIFAR's names sort by subspecies, so the first hundred are no fair sample of a class."""
    files = sorted(folder.iterdir())
    return random.Random(0).sample(files, count) if count else files


def splits(name: str, images: Literal["few", "all"] = "few") -> list[Split]:
    root = data("classes")
    own = root / ("tinyimagenet" if name == "tinyimagenet" else "cifar10")
    other = root / "cifar100" if "+" in name else own
    per_class = None if images == "all" else 40 if name == "tinyimagenet" else 100
    return [
        Split(
            {label: sample(own / "train" / label, per_class) for label in split["known"]},
            {label: sample(own / "test" / label) for label in split["known"]},
            {label: sample(other / "test" / label) for label in split["unknown"]},
        )
        for split in (NEAR if name == "near" else json.loads((root / "splits.json").read_bytes())[name])
    ]


@torch.no_grad()
def features(paths: Sequence[Path], backbone: str = "facebook/dinov2-small", size: int = 224) -> torch.Tensor:
    """The backbone's pooled features, not normalised."""
    file = WORK / f"features-{Path(backbone).name}-{size}.safetensors"
    stored, keys = load_file(file) if file.exists() else {}, [str(path.relative_to(ROOT)) for path in paths]
    if missing := sorted(set(keys) - set(stored)):
        model, normalise = pretrained.load_model(backbone), pretrained.Normalise(*pretrained.input_statistics(backbone))
        for start in range(0, len(missing), 8):
            batch = missing[start : start + 8]
            pixels = torch.stack([torch.tensor(prepare(ROOT / key, Preprocessing(size), None)) for key in batch])
            with mixed_precision(pixels.device):
                pooled = model(pixel_values=normalise(pixels)).pooler_output.flatten(1).float()
            stored |= {key: row.clone() for key, row in zip(batch, pooled, strict=True)}
        save_file(stored, file)
    return torch.stack([stored[key] for key in keys])
