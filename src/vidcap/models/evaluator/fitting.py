"""Train the evaluator to tell a clip's own caption from those of other clips."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vidcap import hardware
from vidcap.models.cuda_graphs import Batch
from vidcap.models.data import Split, TrainingJob, TrainingLog
from vidcap.models.evaluator import WEIGHTS, Evaluator
from vidcap.models.evaluator.network import EvaluatorNetwork
from vidcap.models.training.examples import prepare
from vidcap.models.training.trainer import Padded, Task, train_and_save
from vidcap.models.training.warm_start import carry_over
from vidcap.software import code_hash


def fit(design: Evaluator, job: TrainingJob, folder: Path) -> TrainingLog:
    torch.manual_seed(job.seed)
    shapes, categories = job.train.clips.shapes(design.inputs, job.settings.frames), job.train.clips.known_categories()
    model = EvaluatorNetwork(design, shapes, categories, len(job.vocabulary))
    task = evaluator_task(job.name, model, job.train, job.val)
    if job.start:
        carry_over(model, job.start.folder / WEIGHTS, {"projection.weight": design.inputs})
        task = replace(task, new=job.start.among(job.train.sentences.clips))
    return train_and_save(model, task, job, [code_hash(__name__), design], folder / WEIGHTS)


def evaluator_task(label: str, model: EvaluatorNetwork, train: Split, val: Split) -> Task:
    training, validation = prepare(model, model.inputs, train, val)
    device = hardware.device()

    def losses(model: EvaluatorNetwork, batch: Batch) -> Tensor:
        return model.losses(batch, batch["_words"].to(device), batch["_numbers"].to(device))

    def validate(model: Any) -> dict[str, float]:
        parts = validation.batches(model.design.training.batch)
        return {"val_loss": torch.cat([losses(model, validation.batch(part, device)) for part in parts]).mean().item()}

    def loss(batch: Batch) -> Tensor:
        return losses(model, batch).mean()

    padded = Padded(training.padded, loss)
    return Task(label, len(train.sentences), lambda indices: loss(training.batch(indices, device)), validate, padded)
