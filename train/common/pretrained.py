"""Pretrained networks, by hub name or from a local folder."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from PIL import Image
from torch import nn

from ...core.errors import InputError

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name!r}: {str(error).splitlines()[0]}") from error


def load_model(name: str, dtype: torch.dtype | str = torch.float32) -> Any:
    """A frozen model, from safetensors only."""
    with loading(name):
        model, report = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, dtype=dtype, output_loading_info=True
        )
    if any("pooler" in key for key in report["missing_keys"]):
        model.pooler = None  # It would be a layer of random weights.
    return model.eval().requires_grad_(False)


def describe(model: Any) -> dict[str, Any]:
    """What `rebuild` needs, besides the weights, with no network."""
    config = {key: value for key, value in model.config.to_dict().items() if key != "_name_or_path"}
    return {"config": config, "pooler": getattr(model, "pooler", True) is not None}


def rebuild(description: dict[str, Any], kind: Any = transformers.AutoModel) -> Any:
    config = description["config"]
    model = kind.from_config(transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config))
    if not description["pooler"]:
        model.pooler = None
    return model.eval().requires_grad_(False)


@functools.cache
def load_processor(name: str) -> Any:
    with loading(name):
        return transformers.AutoImageProcessor.from_pretrained(name)


def input_size(name: str) -> int:
    """The side of the pictures that the model was trained on."""
    return int(load_processor(name)(Image.new("RGB", (64, 64)), return_tensors="pt")["pixel_values"].shape[-1])


def input_statistics(name: str) -> tuple[list[float], list[float]]:
    """The mean and deviation that the model's pixels, scaled to 0..1, were normalised with."""
    processor = load_processor(name)
    if hasattr(processor, "data_config"):  # A timm model.
        return list(processor.data_config["mean"]), list(processor.data_config["std"])
    if not getattr(processor, "do_normalize", True):
        return [0.0] * 3, [1.0] * 3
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
