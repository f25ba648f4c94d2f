"""Generator training and beam search, beside the peer captioner at the same size and batch."""

import sys
from argparse import Namespace
from importlib import import_module
from types import ModuleType

import numpy as np
import torch

from benchmarks.harness import Options, fastest, show
from benchmarks.inputs import word_numbers
from vidcap import hardware
from vidcap.models.data import Clips, Split
from vidcap.models.generators import Lstm
from vidcap.models.generators.lstm.fitting import likelihood_task
from vidcap.models.generators.lstm.network import LstmNetwork
from vidcap.models.generators.lstm.search import beam_search
from vidcap.models.training.trainer import Trainer
from vidcap.models.vocabulary import Sentences
from vidcap.settings.sections import Training

SIZE, WIDTH, BATCH, BEAM, STEPS = 2048, 512, 100, 5, 20
SPLIT = 2990


def measure(options: Options) -> None:
    device, words = hardware.device(), 20_000 if options.large else 8_000
    count = BATCH * (100 if device.type == "cuda" else 4)
    sentences = Sentences.of(enumerate(word_numbers(count, words)))
    features = np.random.default_rng(0).normal(size=(count, 1, SIZE)).astype(np.float32)
    split = Split(Clips({"x": list(features)}, [None] * count), sentences)
    on_device = torch.from_numpy(features[:, 0]).to(device)

    def ours(depth: int) -> LstmNetwork:
        design = Lstm(init=("x",), depth=depth, width=WIDTH)
        return LstmNetwork(design, Training(), {"x": (1, SIZE)}, [], words).to(device)

    def theirs(module: str, name: str, depth: int) -> torch.nn.Module:
        # The package's __init__ imports every model, some of which need libraries that are no longer kept.
        package = sys.modules.setdefault("captioning.models", ModuleType("captioning.models"))
        package.__path__ = [str(options.peer / "captioning" / "models")]
        sys.path.append(str(options.peer))
        sizes = {"input_encoding_size": WIDTH, "rnn_size": WIDTH, "att_hid_size": WIDTH, "num_layers": depth}
        sizes |= {"fc_feat_size": SIZE, "att_feat_size": SIZE, "vocab_size": words - 1, "seq_length": STEPS}
        peer = Namespace(**sizes, rnn_type="lstm", drop_prob_lm=0.5, vocab={})
        return getattr(import_module(f"captioning.models.{module}"), name)(peer).to(device)

    epochs = iter(range(100))  # each makes other batches
    for precision in ("auto", "float32"):
        model = ours(depth=2)
        trainer = Trainer(model, likelihood_task("", model, Training(), split, split), Training(), precision)
        works = [lambda trainer=trainer: trainer.epoch(0, next(epochs))]
        if options.peer:
            works.append(_peer_epoch(theirs("ShowTellModel", "ShowTellModel", 2), on_device, sentences))
        seconds = fastest(*works)
        title = f"training 2 x {WIDTH}, {words:,} words, {str(hardware.compute_type(precision))[6:]}"
        show(title, count, "captions", seconds[0], "peer", *seconds[1:])

    # Untrained models never stop early, so both take all 20 steps; only vidcap would stop when its beams end.
    model, clips = ours(depth=1).eval(), on_device[:BATCH]
    inputs = {"x": clips[:, None], "category": torch.full((BATCH,), -1, device=device)}
    works = [lambda: beam_search(model, model.context(inputs), BATCH, BEAM, STEPS - 1)]
    if options.peer:
        peer = theirs("AttModel", "NewFCModel", 1).eval()
        works.append(lambda: peer(clips, clips[:, None], None, opt={"beam_size": BEAM, "sample_n": 1}, mode="sample"))
    with torch.no_grad():
        seconds = fastest(*works, repeats=2)
    show(f"beam {BEAM}, {STEPS} steps, {words:,} words", BATCH, "clips", seconds[0], "peer", *seconds[1:])
    if device.type == "cuda":  # as the pipeline searches a whole split
        many = {"x": on_device[:SPLIT, None], "category": torch.full((SPLIT,), -1, device=device)}
        with torch.no_grad():
            seconds = fastest(lambda: beam_search(model, model.context(many), SPLIT, BEAM, STEPS - 1))
        show(f"the same on {SPLIT:,} clips at once", SPLIT, "clips", *seconds)


def _peer_epoch(model: torch.nn.Module, features: torch.Tensor, sentences: Sentences):
    optimizer = torch.optim.RMSprop(model.parameters(), 1e-3, alpha=0.999)

    def epoch() -> None:
        for batch in np.arange(len(sentences)).reshape(-1, BATCH):
            answers = torch.from_numpy(sentences.padded(batch)).to(features.device)
            before = torch.nn.functional.pad(answers[:, :-1], (1, 0))
            counted = (before > 0) | (answers > 0)
            log_probs = model(features[batch], None, before).gather(2, answers[:, :, None])[:, :, 0]
            optimizer.zero_grad()
            (-(log_probs * counted).sum() / counted.sum()).backward()
            torch.nn.utils.clip_grad_value_(model.parameters(), 5)
            optimizer.step()

    return epoch
