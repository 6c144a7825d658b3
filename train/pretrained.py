"""Pretrained networks, by hub name or from a local folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
import transformers
from torch import nn

from ..core.errors import InputError

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name!r}: {str(error).splitlines()[0]}") from error


def load_model(name: str) -> Any:
    """A frozen FP32 model, from safetensors only."""
    with loading(name):
        model, report = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    if any("pooler" in key for key in report["missing_keys"]):
        model.pooler = None  # It would be a layer of random weights.
    return model.eval().requires_grad_(False)


def describe(model: Any) -> dict[str, Any]:
    """What `rebuild` needs, besides the weights, with no network."""
    config = {key: value for key, value in model.config.to_dict().items() if key != "_name_or_path"}
    return {"config": config, "pooler": getattr(model, "pooler", True) is not None}


def rebuild(description: dict[str, Any]) -> Any:
    config = description["config"]
    model = transformers.AutoModel.from_config(transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config))
    if not description["pooler"]:
        model.pooler = None
    return model.eval().requires_grad_(False)


def input_statistics(name: str) -> tuple[list[float], list[float]]:
    """The mean and deviation that the model's pixels, scaled to 0..1, were normalised with."""
    with loading(name):
        processor = cast(Any, transformers.AutoImageProcessor.from_pretrained(name))
    if hasattr(processor, "data_config"):  # A timm model.
        return list(processor.data_config["mean"]), list(processor.data_config["std"])
    return list(processor.image_mean), list(processor.image_std)


class Normalise(nn.Module):
    """uint8 [B, H, W, 3] to normalised float [B, 3, H, W]."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, mean: list[float], deviation: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1) * 255, persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation).view(3, 1, 1) * 255, persistent=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels.float().permute(0, 3, 1, 2) - self.mean) / self.deviation
