"""Sentence features. The text model is needed in training only."""

from collections.abc import Sequence

import torch
import transformers
from torch.nn import functional

from .. import pretrained


@torch.no_grad()
def encode_sentences(model_name: str, groups: Sequence[Sequence[str]]) -> list[torch.Tensor]:
    """Unit vectors [sentences, width] for each group: the mean of the last layer over the tokens."""
    model = pretrained.load_model(model_name)
    with pretrained.loading(model_name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # Causal models have none.
    sentences = [sentence for group in groups for sentence in group]
    features = []
    for start in range(0, len(sentences), 64):
        batch = sentences[start : start + 64]
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=64, return_tensors="pt")
        features.append((model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(dim=1))
    return list(functional.normalize(torch.cat(features), dim=1).split([len(group) for group in groups]))
