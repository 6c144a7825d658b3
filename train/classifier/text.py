"""Sentence features. The text model is needed in training only."""

from collections.abc import Sequence

import torch
import transformers
from torch.nn import functional

from ..common import pretrained
from ..common.torch_runner import best_device


@torch.no_grad()
def encode_sentences(model_name: str, groups: Sequence[Sequence[str]]) -> list[torch.Tensor]:
    """Unit vectors [sentences, width] for each group: the mean of the last layer over the tokens."""
    device = best_device()
    # A large model stays in its own half precision where that is fast.
    model = pretrained.load_model(model_name, "auto" if device.type == "cuda" else torch.float32)
    model = (model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "text_model", model)).to(device)
    with pretrained.loading(model_name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # Causal models have none.
    sentences = [sentence for group in groups for sentence in group]
    features = []
    for start in range(0, len(sentences), 64):
        batch = sentences[start : start + 64]
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=64, return_tensors="pt").to(device)
        hidden = model(**tokens).last_hidden_state.float()
        features.append((hidden * tokens.get("attention_mask", hidden.new_ones(1))[..., None]).sum(dim=1))
    # A causal model's features all point one way. What tells sentences apart is what is left beside that.
    units = functional.normalize(torch.cat(features))
    return list(functional.normalize(units - units.mean(dim=0)).split([len(group) for group in groups]))
