from dataclasses import replace

import pytest
import torch
from test_models import DESIGNS, random_clips

from vidcap.errors import VidcapError
from vidcap.models import training
from vidcap.models.generator import Generator
from vidcap.models.objectives import Split, generator_task
from vidcap.models.self_critical import self_critical_task
from vidcap.models.vocabulary import Sentences
from vidcap.recipes.settings import Training

SETTINGS = Training(rate=0.01, batch=8, max_epochs=6, patience=6, frames=3, frame_jitter=1, feature_noise=0.1)


def split(seed):
    clips = random_clips(24, seed)
    return Split(
        clips, Sentences.of((n, [2, 3 + (rows.mean() > 0)] * (1 + n % 2)) for n, rows in enumerate(clips.features["a"]))
    )


def train(checkpoint, settings=SETTINGS, wrap=lambda loss: loss, precision="auto"):
    torch.manual_seed(0)
    model = Generator(DESIGNS[0], settings, split(0).clips.shapes(["a", "b"], 3), ["x", "y"], 5)
    task = generator_task("test", model, settings, split(0), split(1))
    return training.train(model, replace(task, loss=wrap(task.loss)), settings, precision, 0, checkpoint), model


def counting(calls, stop_at=None):
    def wrap(loss):
        def counted(batch):
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            calls.append(len(batch))
            return loss(batch)

        return counted

    return wrap


@pytest.mark.parametrize("settings", [SETTINGS, replace(SETTINGS, optimizer="adamw", average_epochs=1)])
def test_a_resumed_training_equals_an_unbroken_one(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    history, whole = train(tmp_path / "whole", settings)
    assert history[-1]["val_loss"] < history[0]["val_loss"]
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", settings, counting([], stop_at=10))
    for steps_left in (9, 0):  # three epochs of three steps, and then nothing
        resumed_history, resumed = train(tmp_path / "broken", settings, counting(calls := []))
        assert len(calls) == steps_left and resumed_history == history
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path):
    settings = replace(SETTINGS, rate=0.05, max_epochs=200, patience=2, dropout=0)
    history, model = train(tmp_path / "checkpoint", settings, precision="float32")
    best = training.best_epoch(history)
    assert len(history) == best + 3 < 200
    with torch.no_grad():
        again = generator_task("test", model, settings, split(0), split(1)).validate(model)
    assert again["val_loss"] == pytest.approx(history[best]["val_loss"]) != history[-1]["val_loss"]


def test_running_out_of_memory_lowers_the_batch_and_goes_on(tmp_path):
    def small_device(loss):
        def limited(batch):
            if len(batch) > 2:
                raise torch.OutOfMemoryError
            return loss(batch)

        return limited

    history, _ = train(tmp_path / "checkpoint", wrap=small_device)
    assert len(history) == 6 and history[-1]["val_loss"] < history[0]["val_loss"]


def test_a_loss_that_turns_nan_stops_with_its_cause(tmp_path):
    with pytest.raises(VidcapError, match=r"NaN.*lower the rate"):
        train(tmp_path / "checkpoint", replace(SETTINGS, rate=1e38))
    assert not (tmp_path / "checkpoint").exists()


def test_self_critical_training_raises_cider(tmp_path):
    _, model = train(tmp_path / "likelihood", replace(SETTINGS, max_epochs=2))
    task = self_critical_task("test", model, split(0), split(0))
    with torch.no_grad():
        before = task.validate(model)["val_loss"]
    settings = replace(SETTINGS, optimizer="adamw", rate=0.03, max_epochs=40, patience=40)
    history = training.train(model, task, settings, "auto", 0, tmp_path / "tuned")
    assert history[-1]["val_loss"] < before - 0.5
