"""The training loop of both models: early stopping, weight averaging, and exact resumption."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from vidcap import hardware
from vidcap.errors import VidcapError
from vidcap.models.checkpoint import load_groups, save_groups
from vidcap.progress import bar, say
from vidcap.recipes.settings import Training

CHECKPOINT_SECONDS = 5.0  # at the end of an epoch, if this long has passed; fast epochs would spend their time writing
_MIN_GAIN = 1e-3  # in validation loss; less is not worth another `patience` epochs

History = list[dict[str, float]]  # one entry for each epoch


@dataclass(frozen=True)
class Task:
    label: str
    examples: int
    loss: Callable[[np.ndarray], Tensor]  # the mean over these examples
    validate: Callable[[nn.Module], dict[str, float]]  # holds "val_loss", which decides when to stop


def best_epoch(history: History) -> int:
    best = 0
    for epoch, entry in enumerate(history):
        if entry["val_loss"] < history[best]["val_loss"] - _MIN_GAIN:
            best = epoch
    return best


def train(model: nn.Module, task: Task, settings: Training, precision: str, seed: int, checkpoint: Path) -> History:
    """Train until validation stops improving, and leave the best weights in `model`."""
    trainer = Trainer(model, task, settings, precision)
    history, best = trainer.restore(checkpoint) if checkpoint.exists() else ([], {})

    def finished() -> bool:
        return len(history) >= min(settings.max_epochs, best_epoch(history) + 1 + settings.patience)

    if history:
        say(f"{task.label}: {'already trained' if finished() else f'resuming after epoch {len(history)}'}.")
    saved = time.monotonic()
    with bar(task.label, None, "epoch") as progress:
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
            progress.set_postfix(history[-1], refresh=False)
            progress.update()
    model.load_state_dict(best)
    model.eval()
    return history


class Trainer:
    def __init__(self, model: nn.Module, task: Task, settings: Training, precision: str) -> None:
        self.model, self.task, self.settings = model, task, settings
        self.parameters = list(model.parameters())
        self.averaged = copy.deepcopy(model).requires_grad_(False) if settings.average_epochs else model
        self.optimizer: torch.optim.Optimizer
        if settings.optimizer == "rmsprop":
            self.optimizer = torch.optim.RMSprop(
                self.parameters, settings.rate, alpha=0.999, weight_decay=settings.weight_decay, foreach=True
            )
        else:
            self.optimizer = torch.optim.AdamW(
                self.parameters, settings.rate, weight_decay=settings.weight_decay, fused=True
            )
        dtype = hardware.compute_type(precision)
        self.autocast = partial(torch.autocast, hardware.device().type, dtype, enabled=dtype != torch.float32)
        self.part = hardware.BatchSize(settings.batch)

    def epoch(self, seed: int, number: int) -> float:
        """One pass over the examples. Its randomness depends only on the seed and its number."""
        random = np.random.default_rng([seed, number])
        torch.manual_seed(int(random.integers(2**62)))
        batches = np.array_split(random.permutation(self.task.examples), -(-self.task.examples // self.settings.batch))
        self.model.train()
        total = torch.zeros((), device=hardware.device())
        for step, batch in enumerate(batches, number * len(batches)):
            total += self.part.run(partial(self._gradients, batch))
            if self.settings.gradient_clip:
                nn.utils.clip_grad_value_(self.parameters, self.settings.gradient_clip, foreach=True)
            self.optimizer.step()
            if self.settings.average_epochs:
                share = 1 / max(1, min(step / 4, self.settings.average_epochs * len(batches)))
                with torch.no_grad():
                    torch._foreach_lerp_(list(self.averaged.parameters()), self.parameters, share)  # type: ignore[arg-type]
        return total.item() / len(batches)

    def _gradients(self, batch: np.ndarray, size: int) -> Tensor:
        """The batch's gradient, added up over parts if memory is short, so that the step stays the same."""
        self.optimizer.zero_grad()
        losses = []
        for start in range(0, len(batch), size):
            part = batch[start : start + size]
            with self.autocast():
                loss = self.task.loss(part) * (len(part) / len(batch))
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def state(self) -> dict[str, dict[str, Tensor]]:
        groups = {f"optimizer{index}": state for index, state in self.optimizer.state_dict()["state"].items()}
        averaged = {"averaged": self.averaged.state_dict()} if self.settings.average_epochs else {}
        return groups | averaged | {"model": self.model.state_dict()}

    def restore(self, checkpoint: Path) -> tuple[History, dict[str, Tensor]]:
        groups, history = load_groups(checkpoint)
        if "model" in groups:  # a finished training keeps only its best weights
            self.model.load_state_dict(groups["model"])
            self.averaged.load_state_dict(groups.get("averaged", groups["model"]))
            states = {index: groups.get(f"optimizer{index}") for index in range(len(self.parameters))}
            self.optimizer.load_state_dict(
                self.optimizer.state_dict() | {"state": {index: state for index, state in states.items() if state}}
            )
        return history, groups["best"]
