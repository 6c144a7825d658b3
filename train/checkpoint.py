"""A checkpoint: `manifest.json` and `weights.safetensors`, complete without any download."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from ..core.errors import InputError, LooktwiceError
from ..core.store import manifest, migrations
from ..core.store.repository import make_decider
from .classifier.network import PromptedClassifier
from .common.torch_runner import Graph, TorchRunner
from .inspection_network import InspectionNetwork

WEIGHTS = "weights.safetensors"
NETWORKS = {"classify": PromptedClassifier, "inspect": InspectionNetwork}


@dataclass(frozen=True)
class Checkpoint:
    """`manifest` has the `task`, the `settings` that `core` decides by, and how `training` went."""

    network: PromptedClassifier | InspectionNetwork
    manifest: manifest.Manifest

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        document = manifest.read(folder, "checkpoint")
        try:
            network = NETWORKS[document["task"]].rebuild(document["network"])
            missing, unexpected = load_model(network, folder / WEIGHTS, strict=False)
            if wrong := [*unexpected, *(set(missing) - migrations.absent_weights(document))]:
                raise KeyError(wrong[0])
        except (OSError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"the checkpoint {folder} is damaged: {error}") from error
        return cls(network.eval(), document)

    def save(self, folder: Path) -> None:
        with manifest.staged(folder, "checkpoint") as staging:
            try:
                save_model(self.network, str(staging / WEIGHTS))
            except SafetensorError as error:
                raise LooktwiceError(f"cannot write {folder}: {error}") from error
            manifest.write(staging, "checkpoint", {**self.manifest, "network": self.network.describe()})
            shutil.copymode(staging / manifest.FILE, staging / WEIGHTS)  # safetensors writes for the owner alone.

    def graphs(self) -> dict[str, Graph]:
        return self.network.graphs()

    def decider(self) -> Any:
        """The `Classifier` or `Inspector` of `core`, on PyTorch."""
        return make_decider(self.manifest, TorchRunner(self.graphs()))
