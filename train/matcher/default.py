"""The segmenter that needs no training by the user."""

from dataclasses import asdict

from safetensors.torch import load_file

from ...core.inspection.settings import Gate, InspectorSettings
from ..checkpoint import Checkpoint
from ..common import pretrained
from ..inspection_network import InspectionNetwork
from .encoder import DINOV2_SMALL
from .head import SHIPPED

# From `benchmarks/gate.py`: the best PES on the fitting split at a yield of 0.9 or more.
GATES = {
    "default": Gate((1.0, 0.25, 0.02), 0.816, 0.525),
    "paper": Gate((1.0, 1.0, 1.0), 0.432, 0.173),
    "off": Gate((1.0, 0.0, 0.0), 0.898, 0.575),
}


def default_checkpoint() -> Checkpoint:
    network = InspectionNetwork(pretrained.load_model(DINOV2_SMALL.name), DINOV2_SMALL)
    network.head.load_state_dict(load_file(SHIPPED))
    training = {"backbone": DINOV2_SMALL.name, "head": "trained on drawn products only"}
    return Checkpoint(
        network.eval(),
        {"task": "inspect", "settings": asdict(InspectorSettings(GATES)), "training": training},
    )
