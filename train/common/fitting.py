"""The optimisation loop that the small networks share."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from ...core.progress import track


def minimise(
    loss: Callable[[int], torch.Tensor],
    rates: Sequence[tuple[nn.Module, float]],
    steps: int,
    description: str,
) -> None:
    """Run AdamW on one cycle, each module up to its own learning rate. `loss` is given the step."""
    optimiser = torch.optim.AdamW([{"params": m.parameters()} for m, _ in rates], weight_decay=0.05, fused=True)
    parameters = [parameter for module, _ in rates for parameter in module.parameters()]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [rate for _, rate in rates], total_steps=steps, pct_start=0.08, cycle_momentum=False
    )
    for step in track(range(steps), description):
        optimiser.zero_grad()
        loss(step).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        schedule.step()
