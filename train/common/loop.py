"""The one training loop: a schedule, a progress bar, and resuming after an interrupt."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from rich.progress import Progress
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn
from torch.utils.data import DataLoader, Dataset

from ...core.progress import console
from ...core.store.manifest import replace_file

SAVE_SECONDS = 30.0
SAVING_SHARE = 0.02  # Of the time at most, so a large model is saved less often.
WARM_UP = 0.03
ONE_CYCLE_RISE = 0.08

T = TypeVar("T")
Schedule = Callable[[float], float]  # From the share of training that is done, to a factor on the learning rate.


@dataclass(frozen=True)
class ResumeState:
    """Where unfinished training is kept. Only a run with the same `fingerprint` takes it up."""

    prefix: Path
    fingerprint: str

    @classmethod
    def beside(cls, out: Path, options: object, files: Iterable[Path]) -> "ResumeState":
        described = [options, *((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files)]
        out = out.resolve()
        return cls(out.with_name(f".{out.name}.resume"), hashlib.sha256(ascii(described).encode()).hexdigest())

    def read(self, stage: str) -> tuple[dict[str, torch.Tensor], dict[str, float]] | None:
        try:
            with safe_open(self.prefix / f"{stage}.safetensors", "pt") as file:
                if file.metadata()["fingerprint"] != self.fingerprint:
                    console.print("Starting afresh: the unfinished run had other options or images.")
                    return None
                names = file.keys()
                return {name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["position"])
        except (FileNotFoundError, SafetensorError):
            return None

    def write(self, stage: str, tensors: dict[str, torch.Tensor], position: dict[str, float]) -> None:
        self.prefix.mkdir(parents=True, exist_ok=True)
        copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        notes = {"fingerprint": self.fingerprint, "position": json.dumps(position)}
        replace_file(self.prefix / f"{stage}.safetensors", save(copies, notes))

    def clear(self) -> None:
        if self.prefix.exists():
            for file in self.prefix.iterdir():
                file.unlink()
            self.prefix.rmdir()


def warm_cosine(done: float) -> float:
    """A short linear warm-up, then a cosine down to zero."""
    warm_up = min(1, 0.05 + done / WARM_UP)
    return warm_up * _cosine(start=1, end=0, done=done)


def one_cycle(steps: int) -> Schedule:
    """The one-cycle policy (Smith and Topin, 2018), with the start and end rates of PyTorch's `OneCycleLR`."""
    peak = ONE_CYCLE_RISE - 1 / steps
    last = 1 - 1 / steps

    def factor(done: float) -> float:
        if done < peak:
            return _cosine(start=1 / 25, end=1, done=done / peak)
        return _cosine(start=1, end=1 / 25e4, done=(done - peak) / (last - peak))

    return factor


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


@dataclass
class Loop:
    """Iterate over it for the step numbers, or use `over` for batches. It sets the learning rates before each step.

    It ends after `steps`. Only when a user asks for `minutes` can the clock end it sooner.
    With several processes, `agree` returns one value for all, and only the `leader` saves and reports.
    """

    stage: str
    module: nn.Module
    optimisers: Sequence[torch.optim.Optimizer]
    steps: int
    minutes: float | None = None
    seed: int = 0
    resume: ResumeState | None = None
    leader: bool = True
    agree: Callable[[float], float] = float
    schedule: Schedule = warm_cosine
    step: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self._resume()

    @property
    def done(self) -> float:
        """The share of the budget that is spent."""
        if not self.steps or self.minutes == 0:
            return 1.0
        return max(self.step / self.steps, self.seconds / 60 / (self.minutes or math.inf))

    def __iter__(self) -> Iterator[int]:
        groups = [(group, group["lr"]) for optimiser in self.optimisers for group in optimiser.param_groups]
        started = time.monotonic() - self.seconds
        save_at = time.monotonic() + SAVE_SECONDS
        with Progress(console=console, transient=True, disable=not (self.leader and console.is_terminal)) as bar:
            task = bar.add_task(f"Training the {self.stage}", total=1.0)
            while self.done < 1:
                for group, peak in groups:
                    group["lr"] = peak * self.schedule(self.done)
                yield self.step
                self.seconds = self.agree(time.monotonic() - started)
                self.step += 1
                bar.update(task, completed=self.done)
                if self.done >= 1 or time.monotonic() >= save_at:
                    began = time.monotonic()
                    self._save()
                    saving_took = time.monotonic() - began
                    save_at = time.monotonic() + max(SAVE_SECONDS, saving_took / SAVING_SHARE)

    def over(self, draw: Callable[[], T]) -> Iterator[T]:
        """A batch for each step. Each is drawn under a seed of its own, so a resumed run repeats an unbroken one."""
        loader = DataLoader(
            _Draws(draw, self.seed),
            batch_size=None,
            sampler=range(self.step, self.steps),
            num_workers=loader_workers(),
            collate_fn=_unchanged,
        )
        for step, batch in zip(self, loader, strict=False):
            torch.manual_seed(hash((self.seed, step, 1)))
            yield batch

    def _save(self) -> None:
        if self.resume and self.leader:
            tensors = {f"module/{name}": tensor for name, tensor in self.module.state_dict().items()}
            for number, optimiser in enumerate(self.optimisers):
                for index, state in optimiser.state_dict()["state"].items():
                    tensors |= {f"{number}/{index}/{name}": torch.as_tensor(value) for name, value in state.items()}
            if not self.resume.prefix.exists() and self.done < 1:
                console.print(
                    f"Progress is kept in {self.resume.prefix}: after an interrupt, the same command resumes."
                )
            self.resume.write(self.stage, tensors, {"step": self.step, "seconds": self.seconds})

    def _resume(self) -> None:
        if not (saved := self.resume and self.resume.read(self.stage)):
            return
        weights = {}
        states = [{} for _ in self.optimisers]
        for key, tensor in saved[0].items():
            owner, name = key.split("/", 1)
            if owner == "module":
                weights[name] = tensor
            else:
                index, name = name.split("/")
                states[int(owner)].setdefault(int(index), {})[name] = tensor
        self.module.load_state_dict(weights)
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        self.step, self.seconds = int(saved[1]["step"]), saved[1]["seconds"]
        if self.leader:
            console.print(f"Resuming the {self.stage} at step {self.step}.")


def minimise(
    loss: Callable[[int], torch.Tensor], rates: Sequence[tuple[nn.Module, float]], steps: int, stage: str
) -> None:
    """Fit small networks with AdamW, each module at its own peak learning rate. `loss` is given the step."""
    modules = nn.ModuleList(module for module, _ in rates)
    groups = [{"params": module.parameters(), "lr": rate} for module, rate in rates]
    optimiser = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    for step in Loop(stage, modules, [optimiser], steps, schedule=one_cycle(steps)):
        optimiser.zero_grad()
        loss(step).backward()
        nn.utils.clip_grad_norm_(modules.parameters(), 1.0)
        optimiser.step()


def loader_workers() -> int:
    """Without a GPU, the cores are better spent on the network."""
    return min(8, (os.cpu_count() or 1) - 1) if torch.cuda.is_available() else 0


class _Draws(Dataset[T], Generic[T]):
    def __init__(self, draw: Callable[[], T], seed: int) -> None:
        self.draw, self.seed = draw, seed

    def __getitem__(self, step: int) -> T:
        torch.manual_seed(hash((self.seed, step)))
        return self.draw()


def _unchanged(batch: Any) -> Any:
    return batch
