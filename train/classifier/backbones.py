"""What turns a picture into a feature: a pretrained backbone, a user's classifier less its head, or a VGG32."""

from typing import Any

import torch
import transformers
from torch import nn

from ...core.errors import InputError
from ..common import pretrained
from .vgg import Vgg32


def load_backbone(name: str) -> Any:
    model = pretrained.load_model(name)
    if hasattr(model, "text_model"):  # CLIP, SigLIP and their kin.
        model = model.vision_model
    if model.main_input_name != "pixel_values":
        raise InputError(f"{name!r} is not an image model")
    return model


def load_classifier(name: str) -> tuple[Any, nn.Linear]:
    """A trained classifier whose logits are now its features, and the last layer that was cut off it."""
    with pretrained.loading(name):
        model, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    if report["missing_keys"] or not model.config.num_labels:
        raise InputError(f"{name!r} has no trained classification head: give it as --backbone")
    probe = torch.randn(1, 3, *[pretrained.input_size(name)] * 2)
    expected = model.eval().requires_grad_(False)(pixel_values=probe).logits
    head = _behead(model)
    found = pooled(model, probe)
    if found.shape[1] != head.in_features or not torch.allclose(head(found), expected, atol=1e-3):
        raise InputError(f"{name!r} does not end in one linear layer: give it as --backbone")
    return model, head


def trimmed(backbone: Any) -> Any:
    """Only DINOv2's class token is read, so the MLP of its last block can skip the patch tokens."""
    if isinstance(backbone, transformers.Dinov2Model | transformers.Dinov2WithRegistersModel):
        last: Any = backbone.encoder.layer[-1]
        last.norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    return backbone


def pooled(backbone: Any, images: torch.Tensor) -> torch.Tensor:
    """[B, width]."""
    if isinstance(backbone, Vgg32):
        return backbone(images)
    outputs = backbone(pixel_values=images)
    for name in ("logits", "pooler_output"):
        if outputs.get(name) is not None:
            return outputs[name].flatten(1)
    hidden = outputs.last_hidden_state
    return hidden.mean(dim=(2, 3)) if hidden.ndim == 4 else hidden[:, 0]


def describe(backbone: Any) -> dict[str, Any]:
    if isinstance(backbone, Vgg32):
        return {"kind": "vgg32"}
    return {"kind": "classifier" if hasattr(backbone, "num_labels") else "backbone", **pretrained.describe(backbone)}


def rebuild(description: dict[str, Any]) -> Any:
    match description.get("kind"):
        case "vgg32":
            return Vgg32().requires_grad_(False)
        case "classifier":
            model = pretrained.rebuild(description, transformers.AutoModelForImageClassification)
            _behead(model)
            return model
        case _:
            return pretrained.rebuild(description)


def _behead(model: Any) -> nn.Linear:
    """Replace the last linear layer by an identity, and return it."""
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise InputError("the classifier does not end in a linear layer: give it as --backbone")
    model.set_submodule(layers[-1][0], nn.Identity())
    return layers[-1][1]
