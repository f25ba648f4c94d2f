"""Tune the adapter on the likelihood of the training captions, with exact resumption at any step."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn

from vidcap import hardware
from vidcap.errors import VidcapError
from vidcap.models.cuda_graphs import Batch, Graphs
from vidcap.models.data import Split, TrainingJob, TrainingLog
from vidcap.models.generators.pretrained import ADAPTER, Pretrained, adapter
from vidcap.models.generators.pretrained.network import LanguageModel, TokenIds
from vidcap.models.training import warm_start
from vidcap.models.training.checkpoint import load_groups, optimizer_groups, restore_optimizer, save_groups
from vidcap.models.training.data_parallel import Rank, in_parallel
from vidcap.progress import reporting, say
from vidcap.settings.schema import to_plain
from vidcap.software import code_hash
from vidcap.storage import digest

CHECKPOINT_SECONDS = 30.0
_WARM_UP = 0.05  # the share of the steps over which the rate rises; it then falls to 0
_TOKENS_A_CLIP = 512  # of its captions in one step, which bounds the memory; one caption is always taken whole
_TOKENS_AT_ONCE = {"cpu": 400, "cuda": 4096}  # of several clips in one sequence, whose attention costs the square
_CURVE_POINTS, _CURVE_CLIPS, _CURVE_TOKENS = 5, 16, 64  # the validation curve is of a sample, so that it costs little
_EPOCHS = {5000: 1, 100: 2, 0: 4}  # by the least number of training captions

Example = tuple[np.ndarray, list[TokenIds]]  # one view of a clip, and some of its captions


def fit(design: Pretrained, job: TrainingJob, folder: Path) -> TrainingLog:
    # What changes only the search is left out, so that changing it trains nothing again.
    tuning = replace(design, samples=Pretrained.samples, temperature=Pretrained.temperature)
    sources = [extractor.key for extractor in job.extractors.values()]
    data = [sources, job.fingerprint, bool(job.start)]
    key = digest(to_plain([code_hash(__name__), tuning, data, job.seed, job.precision]))
    checkpoint = job.state / "checkpoints" / f"{job.name}-{key}.safetensors"
    # Trials that run side by side may need the same adapter. One tunes it, and the others wait.
    with FileLock(job.state / "locks" / f"{checkpoint.stem}.lock"):
        if checkpoint.exists() and "adapter" in load_groups(checkpoint)[0]:
            say(f"{job.name}: already trained.")
        else:
            _tune(design, job, checkpoint)
    groups, note = load_groups(checkpoint)
    save_groups(folder / ADAPTER, groups, {"max_tokens": note["max_tokens"]})
    return {"curves": note["curves"], "results": {"steps": note["step"]}}


def _tune(design: Pretrained, job: TrainingJob, checkpoint: Path) -> None:
    steps, done = len(_batches(design, job)), load_groups(checkpoint)[1]["step"] if checkpoint.exists() else 0
    if done:
        say(f"{job.name}: resuming after step {done:,} of {steps:,}.")
    with reporting(job.name, steps - done, "step") as progress:
        for losses in in_parallel(partial(_steps, design, job, checkpoint), most=design.batch):
            progress.note = f"validation loss {losses[-1]:.3f}" if losses else ""
            progress.update()
    loss = load_groups(checkpoint)[1]["curves"]["val_loss"][-1]
    say(f"{job.name}: tuned for {steps:,} steps, to validation loss {loss:.3f}.")


def _batches(design: Pretrained, job: TrainingJob) -> list[np.ndarray]:
    clips, captions = len(job.train.clips), sum(map(len, job.train.captions))
    epochs = design.epochs or next(count for least, count in _EPOCHS.items() if captions >= least)
    if job.start and not design.epochs:  # it has learnt the captions' style already
        epochs = -(-epochs // 2)
    randoms = (np.random.default_rng([job.seed, epoch]) for epoch in range(epochs))
    orders = (
        warm_start.epoch_order(each, clips, job.start.new if job.start else None, design.batch) for each in randoms
    )
    return [batch for order in orders for batch in np.array_split(order, -(-len(order) // design.batch))]


def _warm_rate(design: Pretrained, job: TrainingJob) -> float:
    """The rate that a fresh run has fallen to when as many steps remain. More would unsettle the parent's adapter."""
    return design.rate * len(_batches(design, job)) / len(_batches(design, replace(job, start=None)))


def _steps(design: Pretrained, job: TrainingJob, checkpoint: Path, rank: Rank) -> Iterator[list[float]]:
    return Tuner(design, job, checkpoint, rank).run()


class Tuner:
    def __init__(self, design: Pretrained, job: TrainingJob, checkpoint: Path, rank: Rank) -> None:
        self._design, self._job, self._checkpoint, self._rank = design, job, checkpoint, rank
        self._model = LanguageModel.of(design, job.extractors)
        torch.manual_seed(job.seed)
        self._adapted = adapter.attach(self._model.decoder, design.rank)
        self._parameters = {name: each for name, each in self._adapted.named_parameters() if each.requires_grad}
        self._sizes = [1, *(each.numel() for each in self._parameters.values())]  # of the loss and the gradients
        self._optimizer = torch.optim.AdamW(self._parameters.values(), design.rate, weight_decay=0.01, fused=True)
        self._part, self._graphs = hardware.BatchSize(design.batch), Graphs()
        self._step, self._longest, self._rate = 0, 0, design.rate
        if job.start:
            groups, note = load_groups(job.start.folder / ADAPTER)
            adapter.load(self._adapted, groups["adapter"])
            self._longest, self._rate = note["max_tokens"], _warm_rate(design, job)
        self._losses: list[float] = []  # since the last point of the curves
        self._curves: dict[str, list[float]] = {"train_loss": [], "val_loss": []}

    def run(self) -> Iterator[list[float]]:
        """After each step, the validation losses so far."""
        batches = _batches(self._design, self._job)
        count = 1 if self._job.start else _CURVE_POINTS  # a whole curve could cost as much as a warm start's steps
        points = {-(-len(batches) * point // count) for point in range(1, count + 1)}
        if self._checkpoint.exists():
            self._restore()
        saved = time.monotonic()
        for batch in batches[self._step :]:
            self._train(batch, len(batches))
            if self._step in points and self._rank.index == 0:
                self._add_point()
            if self._step < len(batches) and time.monotonic() - saved > CHECKPOINT_SECONDS:
                self._save(self._state())
                saved = time.monotonic()
            yield self._curves["val_loss"]
        self._save({"adapter": adapter.weights_of(self._adapted)})

    def _train(self, batch: np.ndarray, steps: int) -> None:
        """One step. Its randomness depends only on the seed and its number."""
        random = np.random.default_rng([self._job.seed, 0, self._step])
        examples = [self._example(self._job.train, clip, _TOKENS_A_CLIP, random) for clip in batch]
        self._longest = max(self._longest, *(len(tokens) for _, captions in examples for tokens in captions))
        tokens = sum(len(caption) + 1 for _, captions in examples for caption in captions)
        self._rank.add_up(total := self._part.run(partial(self._backward, examples, tokens)))
        mean, *gradients = total.split(self._sizes)
        for parameter, gradient in zip(self._parameters.values(), gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        if not math.isfinite(loss := mean.item()):
            raise VidcapError(
                f"{self._job.name}: the loss became NaN or infinite in step {self._step + 1}. Lower the generator's "
                f"rate (now {self._design.rate}), or set precision=float32."
            )
        nn.utils.clip_grad_norm_(self._parameters.values(), 1.0)
        share = min((self._step + 1) / (_WARM_UP * steps + 1), 1 - self._step / steps)
        self._optimizer.param_groups[0]["lr"] = self._rate * share
        self._optimizer.step()
        self._step += 1
        self._losses.append(loss)

    def _backward(self, examples: Sequence[Example], tokens: int, size: int) -> Tensor:
        """This rank's share of a token's mean loss and its gradients, added up over parts of at most `size` clips."""
        if size < self._design.batch:
            self._graphs.stop()  # which frees their memory
        length = len(self._model.prompt.ids) + tokens // len(examples)
        size = min(size, max(1, _TOKENS_AT_ONCE[hardware.device().type] // length))
        own, total = self._rank.share(examples), torch.zeros(sum(self._sizes), device=hardware.device())
        for start in range(0, len(own), size):
            views, captions = zip(*own[start : start + size], strict=True)
            batch = self._model.with_captions(views, captions, padded=self._graphs.active)
            total += self._graphs.run(self._loss_and_gradients, batch | {"count": torch.tensor(tokens)})[0]
        return total

    def _loss_and_gradients(self, batch: Batch) -> list[Tensor]:
        """End to end in one tensor, since the adapter has hundreds of small ones."""
        loss = -self._log_probs(batch).sum() / batch["count"]
        gradients = torch.autograd.grad(loss, list(self._parameters.values()), materialize_grads=True)
        return [torch.cat([each.flatten() for each in (loss.detach(), *gradients)])]

    @torch.no_grad()
    def _add_point(self) -> None:
        val, random = self._job.val, np.random.default_rng(0)
        clips = range(0, len(val.clips), -(-len(val.clips) // _CURVE_CLIPS))
        examples = (self._example(val, clip, _CURVE_TOKENS, random) for clip in clips)
        batches = (self._model.with_captions([view], [captions]) for view, captions in examples)
        log_probs = [self._log_probs(hardware.on_device(batch)) for batch in batches]
        self._curves["val_loss"].append(-torch.cat(log_probs).mean().item())
        self._curves["train_loss"].append(float(np.mean(self._losses)))
        self._losses = []

    def _log_probs(self, batch: Batch) -> Tensor:
        # peft would cast the adapter's inputs to float32, and autocast would only cast them back.
        with hardware.autocast(self._job.precision), disable_input_dtype_casting(self._adapted):
            return self._model.log_probs(batch)

    def _example(self, split: Split, clip: int, budget: int, random: np.random.Generator) -> Example:
        captions = self._model.encode(
            [split.captions[clip][at] for at in random.permutation(len(split.captions[clip]))]
        )
        count = max(1, sum(total <= budget for total in accumulate(map(len, captions))))
        views = self._model.views(split.clips.features[self._design.tokens[0]][clip])
        return views[int(random.integers(len(views)))], list(captions[:count])

    def _state(self) -> dict[str, dict[str, Tensor]]:
        parameters = {name: each.detach() for name, each in self._parameters.items()}
        return {"parameters": parameters, **optimizer_groups(self._optimizer)}

    def _save(self, groups: dict[str, dict[str, Tensor]]) -> None:
        note = {"step": self._step, "max_tokens": self._longest, "losses": self._losses, "curves": self._curves}
        if self._rank.index == 0:
            save_groups(self._checkpoint, groups, note)

    def _restore(self) -> None:
        groups, note = load_groups(self._checkpoint)
        self._adapted.load_state_dict(groups["parameters"], strict=False)
        restore_optimizer(self._optimizer, groups)
        self._step, self._longest = note["step"], note["max_tokens"]
        self._losses, self._curves = note["losses"], note["curves"]
