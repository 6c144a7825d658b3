"""DINOv's optimisation, on any number of processes."""

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import nn

from ...core.errors import InputError, ModelError
from ...core.progress import console
from ..common.loop import Loop, ResumeState
from ..common.torch_runner import best_device, has_bfloat16
from .config import DinovConfig
from .episodes import EPISODE, Batch, Episodes
from .losses import jittered_boxes, total_loss
from .network import Dinov

BACKBONE_RATE = 0.1
WEIGHT_DECAY = 0.05
CLIP = 0.01
VALIDATIONS = 10
VALIDATION_BATCHES = 12


def make_accelerator() -> Accelerator:
    device = best_device()
    precision = "bf16" if has_bfloat16(device) else "fp16" if device.type == "cuda" else "no"
    unused = DistributedDataParallelKwargs(find_unused_parameters=True)
    return Accelerator(cpu=device.type == "cpu", mixed_precision=precision, kwargs_handlers=[unused])


def optimise(
    network: Dinov,
    episodes: Episodes,
    validation: Episodes | None,
    config: DinovConfig,
    accelerator: Accelerator,
    resume: ResumeState | None = None,
) -> dict[str, object]:
    """Train `network` in place. Returns how far it got, and the validation loss on the way."""
    share = config.batch // accelerator.num_processes
    if share < 2:
        raise InputError(f"a batch of {config.batch} leaves each process fewer than 2 images: raise --batch")
    if config.frozen_stages:
        swin = getattr(network.swin, "swin", network.swin)
        nn.ModuleList([swin.embeddings, *swin.encoder.layers[: config.frozen_stages]]).requires_grad_(False)
    if config.recompute:
        network.swin.activation_checkpointing_enable({"use_reentrant": False})
    rates = {True: BACKBONE_RATE * config.learning_rate, False: config.learning_rate}
    network.to(accelerator.device)
    trained = [(name.startswith("swin."), value) for name, value in network.named_parameters() if value.requires_grad]
    groups = [{"params": [value for kind, value in trained if kind == key], "lr": rate} for key, rate in rates.items()]
    optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    model, stepper = accelerator.prepare(network, optimiser)

    def loss_on(model: nn.Module, batch: Batch) -> torch.Tensor:
        images, masks, classes, boxed = (tensor.to(accelerator.device) for tensor in batch)
        layers, mask_features = model(images, masks, jittered_boxes(masks, config.denoising))
        return total_loss(network, layers, mask_features, masks, classes, boxed)

    loop = Loop(
        "segmenter",
        network,
        [optimiser],
        config.steps,
        config.minutes,
        hash((config.seed, accelerator.process_index)),
        resume,
        accelerator.is_main_process,
        lambda seconds: float(accelerator.gather(torch.tensor([seconds], device=accelerator.device))[0]),
    )
    recent, history = [], []

    @torch.no_grad()
    def validate(step: int) -> None:
        history.append({"step": step, "training_loss": sum(recent) / len(recent)})
        recent.clear()
        if validation and accelerator.is_main_process:
            network.eval()
            torch.manual_seed(config.seed)
            losses = [loss_on(network, validation.draw(2 * EPISODE)) for _ in range(min(step, VALIDATION_BATCHES))]
            history[-1]["validation_loss"] = float(sum(losses) / len(losses))
        if accelerator.is_main_process:
            console.print(", ".join(f"{name.replace('_', ' ')} {value:.5g}" for name, value in history[-1].items()))

    reached = None
    for batch in loop.over(lambda: episodes.draw(share)):
        network.train()
        loss = loss_on(model, batch)
        if not loss.isfinite():
            raise ModelError(f"the loss is not finite at step {loop.step}: training has diverged")
        stepper.zero_grad()
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(network.parameters(), CLIP)
        stepper.step()
        recent.append(loss.item())
        if reached not in (None, reached := int(loop.done * VALIDATIONS)):
            validate(loop.step + 1)
    if recent:
        validate(loop.step)
    accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval()
    return {"steps": loop.step, "minutes": loop.seconds / 60, "history": history}
