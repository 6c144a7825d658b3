"""A checkpoint: `manifest.json` and `weights.safetensors`, complete without any download."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from ..core import manifest
from ..core.errors import InputError
from ..core.repository import make_decider
from .classifier.network import PromptedClassifier
from .runner import Graph, TorchRunner
from .segmenter.network import Segmenter

WEIGHTS = "weights.safetensors"
NETWORKS = {"classify": PromptedClassifier, "inspect": Segmenter}


@dataclass(frozen=True)
class Checkpoint:
    """`manifest` has the `task`, the `settings` that `core` decides by, and how `training` went."""

    network: PromptedClassifier | Segmenter
    manifest: manifest.Manifest

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        document = manifest.read(folder, "checkpoint")
        try:
            network = NETWORKS[document["task"]].rebuild(document["network"])
            load_model(network, folder / WEIGHTS)
        except (OSError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"the checkpoint {folder} is damaged: {error}") from error
        return cls(network.eval(), document)

    def save(self, folder: Path) -> None:
        with manifest.staged(folder, "checkpoint") as staging:
            save_model(self.network, str(staging / WEIGHTS))
            manifest.write(staging, "checkpoint", {**self.manifest, "network": self.network.describe()})
            shutil.copymode(staging / manifest.FILE, staging / WEIGHTS)  # safetensors writes for the owner alone.

    def graphs(self) -> dict[str, Graph]:
        return self.network.graphs()

    def decider(self) -> Any:
        """The `Classifier` or `Inspector` of `core`, on PyTorch."""
        return make_decider(self.manifest, TorchRunner(self.graphs()))
