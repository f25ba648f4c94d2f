from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from test_models import DESIGNS, random_clips
from torch.fx.experimental.proxy_tensor import make_fx

from vidcap.errors import VidcapError
from vidcap.hardware import on_device
from vidcap.models import cuda_graphs
from vidcap.models.cuda_graphs import rounded_up
from vidcap.models.data import Split
from vidcap.models.evaluator import Evaluator
from vidcap.models.evaluator.fitting import evaluator_task
from vidcap.models.evaluator.network import EvaluatorNetwork
from vidcap.models.generators.lstm.fitting import likelihood_task
from vidcap.models.generators.lstm.network import LstmNetwork
from vidcap.models.generators.lstm.self_critical import self_critical_task
from vidcap.models.training import trainer as training
from vidcap.models.vocabulary import RARE, Sentences
from vidcap.settings.sections import Training

SETTINGS = Training(rate=0.01, batch=8, max_epochs=6, patience=6, frames=3, frame_jitter=1, feature_noise=0.1)


def split(seed):
    clips = random_clips(24, seed)
    return Split(
        clips, Sentences.of((n, [2, 3 + (rows.mean() > 0)] * (1 + n % 2)) for n, rows in enumerate(clips.features["a"]))
    )


def train(checkpoint, settings=SETTINGS, wrap=lambda loss: loss, precision="auto"):
    torch.manual_seed(0)
    model = LstmNetwork(DESIGNS[0], settings, split(0).clips.shapes(["a", "b"], 3), ["x", "y"], 5)
    task = likelihood_task("test", model, settings, split(0), split(1))
    return training.train(
        model, replace(task, loss=wrap(task.loss), padded=None), settings, precision, 0, checkpoint
    ), model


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
        again = likelihood_task("test", model, settings, split(0), split(1)).validate(model)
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


def trainer_of(design, settings):
    """With sentences of up to three words, some of none, so that any batch is padded to one shape."""
    torch.manual_seed(0)
    random, clips = np.random.default_rng(0), random_clips(24)
    data = Split(clips, Sentences.of((n, random.integers(1, 9, n % 4).tolist() or empty(design)) for n in range(24)))
    shapes = clips.shapes(design.inputs, 3)
    if isinstance(design, Evaluator):
        model = EvaluatorNetwork(replace(design, training=settings), shapes, [], 9)
        task = evaluator_task("test", model, data, data)
    else:
        model = LstmNetwork(design, settings, shapes, ["x", "y"], 9)
        task = likelihood_task("test", model, settings, data, data, [random.random((9, 4), "f") for _ in design.match])
    return training.Trainer(model.train(), task, settings, "float32")


def empty(design):
    return [RARE] * isinstance(design, Evaluator)


STEADY = Training(dropout=0, category_dropout=0, label_smoothing=0.1, frames=3)
EVERY_DESIGN = [*DESIGNS, Evaluator(inputs=("a",), word_size=4, maps=3)]


@pytest.mark.parametrize("design", EVERY_DESIGN)
def test_a_step_recorded_on_one_padded_batch_gives_the_gradients_of_another(design):
    """Like a CUDA graph, `make_fx` keeps only the kernels, and refuses a step that reads a value on the host."""
    trainer = trainer_of(design, STEADY)
    first, second = np.arange(8), np.array([23, 9, 12, 10, 20, 13, 14, 11])
    recorded = make_fx(lambda batch: trainer.padded_step(batch))(on_device(trainer.task.padded.batch(first)))
    expected = trainer._with_gradients(trainer.task.loss(second))
    with torch.no_grad():
        torch.testing.assert_close(recorded(on_device(trainer.task.padded.batch(second))), expected)


def test_the_graphs_of_several_shapes_replay_each_batch(monkeypatch):
    """With `make_fx` in the place of CUDA's capture, all of the path but its few CUDA calls runs on a CPU."""

    def capture(self, step, inputs):
        recorded, outputs = make_fx(lambda batch: step(batch))(inputs), step(inputs)
        replay = torch.no_grad()(lambda: list(map(torch.Tensor.copy_, outputs, recorded(inputs))))
        shapes.append(inputs["_words"].shape)
        return inputs, SimpleNamespace(replay=replay), outputs

    def losses():
        trainer = trainer_of(DESIGNS[1], replace(STEADY, batch=5, optimizer="adamw", rate=0.01))
        return [trainer.epoch(0, epoch) for epoch in range(3)]

    if torch.cuda.is_available():
        pytest.skip("the next test uses real graphs")
    expected, shapes = losses(), []
    monkeypatch.setattr(cuda_graphs, "wanted", lambda: True)
    monkeypatch.setattr(cuda_graphs.Graphs, "_capture", capture)
    for name in ("Stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())
    assert losses() == pytest.approx(expected, rel=1e-4) and shapes == [(5, 4), (4, 4)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("design", EVERY_DESIGN)
def test_training_with_cuda_graphs_equals_training_without(design, monkeypatch):
    losses = []
    for switch in "01":
        monkeypatch.setenv("VIDCAP_CUDA_GRAPHS", switch)
        trainer = trainer_of(design, replace(STEADY, batch=5, optimizer="adamw", rate=0.01))
        losses.append([trainer.epoch(0, epoch) for epoch in range(4)])
        assert trainer._graphs.active == (switch == "1")
    assert losses[1] == pytest.approx(losses[0], rel=1e-3) and losses[1][-1] < losses[1][0]


def test_padded_lengths_are_few_and_near():
    lengths = {length: rounded_up(length) for length in range(1, 402)}
    assert len(set(lengths.values())) < 25
    assert all(length <= padded <= max(length + 3, 1.25 * length) for length, padded in lengths.items())
