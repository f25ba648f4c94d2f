"""Train an LSTM on likelihood, and then perhaps on CIDEr."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap import hardware
from vidcap.models.cuda_graphs import Batch
from vidcap.models.data import Split, TrainingJob, TrainingLog
from vidcap.models.generators.lstm import SPELLING, TUNED, WEIGHTS, Lstm
from vidcap.models.generators.lstm.network import LstmNetwork
from vidcap.models.generators.lstm.self_critical import self_critical_task, tuning_settings
from vidcap.models.generators.lstm.spelling import Spelling
from vidcap.models.generators.lstm.word_match import WordMatch, lexicon
from vidcap.models.training.checkpoint import load_groups
from vidcap.models.training.examples import Examples, prepare
from vidcap.models.training.trainer import Padded, Task, train_and_save
from vidcap.models.training.warm_start import carry_over
from vidcap.settings.sections import Training
from vidcap.software import code_hash


def fit(design: Lstm, job: TrainingJob, folder: Path) -> TrainingLog:
    Spelling.fit(job.train.captions, job.vocabulary).save(folder / SPELLING)
    parent = load_groups(job.start.folder / WEIGHTS)[0]["weights"] if job.start else {}
    lexicons = [
        lexicon(name, job, proven=bool(parent and parent[f"matchers.{at}.vectors"].any()))
        for at, name in enumerate(design.match)
    ]
    torch.manual_seed(job.seed)
    shapes, categories = job.train.clips.shapes(design.inputs, job.settings.frames), job.train.clips.known_categories()
    model = LstmNetwork(design, job.settings, shapes, categories, len(job.vocabulary))
    # This excludes `self_critical`, so that enabling it reuses the likelihood checkpoint.
    identity = [
        code_hash(__name__),
        replace(design, self_critical=False),
        [job.extractors[n].key for n in design.match],
    ]

    def from_parent(task: Task, file: str, clips: np.ndarray) -> Task:
        """Each phase of a warm start goes on from the same phase of the parent. `clips` are those of the examples."""
        if not job.start:
            return task
        carry_over(model, job.start.folder / file, {"init.weight": design.init, "persist.weight": design.persist})
        return replace(task, new=job.start.among(clips))

    task = likelihood_task(job.name, model, job.settings, job.train, job.val, lexicons)
    log = train_and_save(model, from_parent(task, WEIGHTS, job.train.sentences.clips), job, identity, folder / WEIGHTS)
    log["results"]["perplexity"] = log["curves"]["val_perplexity"][int(log["results"]["best_epoch"]) - 1]
    if design.self_critical:
        task = self_critical_task(f"{job.name}, self-critical", model, job.train, job.val)
        task = from_parent(task, TUNED, np.unique(job.train.sentences.clips))
        tuning = replace(job, settings=tuning_settings(job.settings))
        losses = train_and_save(model, task, tuning, [identity, job.settings], folder / TUNED)["curves"]["val_loss"]
        log["curves"]["self_critical_val_CIDEr"] = [-loss for loss in losses]
    return log


def likelihood_task(
    label: str, model: LstmNetwork, settings: Training, train: Split, val: Split, lexicons: Sequence[np.ndarray] = ()
) -> Task:
    """Cross-entropy on each next word. Validation gives the perplexity. `lexicons` go with the features to match."""
    training, validation = prepare(model, model.inputs, train, val)
    for name, matcher, vectors in zip(model.design.match, model.matchers, lexicons, strict=True):
        assert isinstance(matcher, WordMatch)
        matcher.fit(torch.from_numpy(vectors), training.tensors[name])
        matcher.to(hardware.device())
    size = hardware.BatchSize(settings.batch)

    def predict(model: LstmNetwork, examples: Examples, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        batch = examples.batch(indices, hardware.device())
        logits, targets, _ = model(model.context(batch), batch["_words"].numpy())
        return logits, targets

    def validate(model: Any) -> dict[str, float]:
        def total(batch: int) -> float:
            parts = validation.batches(batch)
            return float(sum(F.cross_entropy(*predict(model, validation, part), reduction="sum") for part in parts))

        mean = size.run(total) / (len(val.sentences.tokens) + len(val.sentences))
        return {"val_loss": mean, "val_perplexity": math.exp(min(mean, 700))}

    def loss(indices: np.ndarray) -> Tensor:
        return F.cross_entropy(*predict(model, training, indices), label_smoothing=settings.label_smoothing)

    def padded_loss(batch: Batch) -> Tensor:
        logits, targets = model.padded(model.context(batch), batch["_words"])
        return F.cross_entropy(logits, targets, label_smoothing=settings.label_smoothing)

    return Task(label, len(train.sentences), loss, validate, Padded(training.padded, padded_loss))
