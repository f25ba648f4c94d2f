"""The training loop: early stopping, weight averaging, and exact resumption."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vidcap import hardware
from vidcap.errors import VidcapError
from vidcap.models.cuda_graphs import Batch, Graphs
from vidcap.models.data import TrainingJob, TrainingLog
from vidcap.models.training import warm_start
from vidcap.models.training.checkpoint import (
    load_groups,
    optimizer_groups,
    restore_optimizer,
    save_groups,
    save_network,
)
from vidcap.progress import reporting, say
from vidcap.settings.schema import to_plain
from vidcap.settings.sections import Training
from vidcap.storage import digest

CHECKPOINT_SECONDS = 5.0  # at the end of an epoch, if this long has passed; fast epochs would spend their time writing
_MIN_GAIN = 1e-3  # in validation loss; less is not worth another `patience` epochs

History = list[dict[str, float]]  # one entry for each epoch


@dataclass(frozen=True)
class Padded:
    """A task's loss in two parts, for CUDA graphs: a batch in one of a few shapes, and the work on the device."""

    batch: Callable[[np.ndarray], Batch]
    loss: Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Task:
    label: str
    examples: int
    loss: Callable[[np.ndarray], Tensor]  # the mean over these examples
    validate: Callable[[nn.Module], dict[str, float]]  # holds "val_loss", which decides when to stop
    padded: Padded | None = None
    new: np.ndarray | None = None  # in a warm start, the examples that the parent has not learnt


def best_epoch(history: History) -> int:
    best = 0
    for epoch, entry in enumerate(history):
        if entry["val_loss"] < history[best]["val_loss"] - _MIN_GAIN:
            best = epoch
    return best


def train_and_save(model: nn.Module, task: Task, job: TrainingJob, identity: Any, file: Path) -> TrainingLog:
    """`identity` is all that decides the result besides the job: the network's design, and its code."""
    key = digest(to_plain([identity, job.fingerprint, job.settings, job.seed, job.precision, bool(job.start)]))
    settings = replace(job.settings, rate=job.settings.rate * warm_start.RATE) if job.start else job.settings
    history = train(
        model, task, settings, job.precision, job.seed, job.state / "checkpoints" / f"{job.name}-{key}.safetensors"
    )
    save_network(model, file)
    loss = history[best := best_epoch(history)]["val_loss"]
    say(f"{task.label}: kept epoch {best + 1} of {len(history)}, with validation loss {loss:.3f}.")
    return {
        "curves": {name: [entry[name] for entry in history] for name in history[0]},
        "results": {"best_epoch": best + 1},
    }


def train(model: nn.Module, task: Task, settings: Training, precision: str, seed: int, checkpoint: Path) -> History:
    """Train until validation stops improving, and leave the best weights in `model`."""
    trainer = Trainer(model, task, settings, precision)
    history, best = trainer.restore(checkpoint) if checkpoint.exists() else ([], {})

    def finished() -> bool:
        return len(history) >= min(settings.max_epochs, best_epoch(history) + 1 + settings.patience)

    if history:
        say(f"{task.label}: {'already trained' if finished() else f'resuming after epoch {len(history)}'}.")
    saved = time.monotonic()
    with reporting(task.label, None, "epoch") as progress:
        while not finished():
            loss = trainer.epoch(seed, len(history))
            with torch.no_grad(), trainer.autocast():
                history.append({"train_loss": loss, **task.validate(trainer.averaged.eval())})
            if not all(map(math.isfinite, history[-1].values())):
                raise VidcapError(
                    f"{task.label}: the loss became NaN or infinite in epoch {len(history)}. The features were finite, "
                    f"so training diverged: lower the rate (now {settings.rate}), or set precision=float32."
                )
            if best_epoch(history) == len(history) - 1:
                best = {name: tensor.clone() for name, tensor in trainer.averaged.state_dict().items()}
            if finished() or time.monotonic() - saved > CHECKPOINT_SECONDS:
                save_groups(checkpoint, {"best": best, **({} if finished() else trainer.state())}, history)
                saved = time.monotonic()
            progress.note = f"validation loss {history[-1]['val_loss']:.3f}"
            progress.update()
    model.load_state_dict(best)
    model.eval()
    return history


class Trainer:
    def __init__(self, model: nn.Module, task: Task, settings: Training, precision: str) -> None:
        self.model, self.task, self.settings = model, task, settings
        self.parameters = list(model.parameters())
        self.averaged = copy.deepcopy(model).requires_grad_(False) if settings.average_epochs else model
        self.optimizer = _optimizer(self.parameters, settings)
        self.autocast = partial(hardware.autocast, precision)
        self.part = hardware.BatchSize(settings.batch)
        self._graphs = Graphs()

    def epoch(self, seed: int, number: int) -> float:
        """One pass over the examples. Its randomness depends only on the seed and its number."""
        random = np.random.default_rng([seed, number])
        torch.manual_seed(int(random.integers(2**62)))
        order = warm_start.epoch_order(random, self.task.examples, self.task.new, self.settings.batch)
        batches = np.array_split(order, -(-len(order) // self.settings.batch))
        self.model.train()
        total = torch.zeros((), device=hardware.device())
        for step, batch in enumerate(batches, number * len(batches)):
            loss, *gradients = self.part.run(partial(self.step, batch))
            total += loss
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient
            if self.settings.gradient_clip:
                nn.utils.clip_grad_value_(self.parameters, self.settings.gradient_clip)
            self.optimizer.step()
            if self.settings.average_epochs:
                share = 1 / max(1, min(step / 4, self.settings.average_epochs * len(batches)))
                with torch.no_grad():
                    for average, parameter in zip(self.averaged.parameters(), self.parameters, strict=True):
                        average.lerp_(parameter, share)
        return total.item() / len(batches)

    def step(self, batch: np.ndarray, size: int) -> list[Tensor]:
        """The batch's loss and gradients, added up over parts if memory is short, so that they stay the same."""
        if size < len(batch):
            self._graphs.stop()  # which frees their memory
        if self._graphs.active and self.task.padded:
            return self._graphs.run(self.padded_step, self.task.padded.batch(batch))
        sums: list[Tensor] = []
        for start in range(0, len(batch), size):
            part = batch[start : start + size]
            with self.autocast():
                loss = self.task.loss(part) * (len(part) / len(batch))
            sums = list(map(Tensor.add_, sums, self._with_gradients(loss))) if sums else self._with_gradients(loss)
        return sums

    def padded_step(self, batch: Batch) -> list[Tensor]:
        assert self.task.padded
        with self.autocast():
            loss = self.task.padded.loss(batch)
        return self._with_gradients(loss)

    def _with_gradients(self, loss: Tensor) -> list[Tensor]:
        return [loss.detach(), *(gradient.contiguous() for gradient in torch.autograd.grad(loss, self.parameters))]

    def state(self) -> dict[str, dict[str, Tensor]]:
        averaged = {"averaged": self.averaged.state_dict()} if self.settings.average_epochs else {}
        return {"model": self.model.state_dict(), **averaged, **optimizer_groups(self.optimizer)}

    def restore(self, checkpoint: Path) -> tuple[History, dict[str, Tensor]]:
        groups, history = load_groups(checkpoint)
        if "model" in groups:  # a finished training keeps only its best weights
            self.model.load_state_dict(groups["model"])
            self.averaged.load_state_dict(groups.get("averaged", groups["model"]))
            restore_optimizer(self.optimizer, groups)
        return history, groups["best"]


def _optimizer(parameters: list[nn.Parameter], settings: Training) -> torch.optim.Optimizer:
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(parameters, settings.rate, weight_decay=settings.weight_decay, fused=True)
    return torch.optim.RMSprop(parameters, settings.rate, alpha=0.999, weight_decay=settings.weight_decay)
