"""Beam search and sampling, batched over clips and beams. A finished sentence costs no more work."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from vidcap.models.generators.lstm.network import Context, LstmNetwork
from vidcap.models.vocabulary import END, RARE

_WORDS_BETWEEN_WAITS = {"cpu": 1, "cuda": 6}  # dropping finished samples makes the host wait for a GPU


def _forbid(scores: Tensor, position: int, max_words: int) -> Tensor:
    """Rule out the rare-word token, an empty sentence, and one that is too long."""
    scores[:, RARE] = -math.inf
    if position == 0:
        scores[:, END] = -math.inf
    elif position == max_words:
        scores[:, END + 1 :] = -math.inf
    return scores


@torch.no_grad()
def beam_search(model: LstmNetwork, context: Context, clips: int, beam: int, max_words: int) -> tuple[Tensor, Tensor]:
    """Each clip's sentences, best first: (clips, beam, positions) words padded with END, and their log-probabilities.

    There is no length normalisation. A finished sentence keeps its place in the beam until better ones push it out.
    Where fewer than `beam` sentences exist, the rest have a log-probability of -inf.
    """
    state = model.start(context, clips)
    device = state.clips.device
    first_slots = torch.arange(clips, device=device) * beam
    sentences = torch.zeros(clips * beam, 0, dtype=torch.long, device=device)
    log_probs = torch.full((clips * beam,), -math.inf, device=device).index_fill_(0, first_slots, 0)
    live, words = first_slots, torch.full_like(first_slots, END)  # the slots that `state` describes
    for position in range(max_words + 1):
        logits, state = model.step(words, state, context)
        best, best_words = _forbid(logits.log_softmax(dim=1), position, max_words).topk(min(beam, logits.shape[1]))
        # A finished slot has one continuation, END, at no cost.
        gains = torch.full((clips * beam, best.shape[1]), -math.inf, device=device)
        gains[:, 0] = 0
        gains[live] = best
        options = torch.full_like(gains, END, dtype=torch.long).index_copy_(0, live, best_words)

        log_probs, chosen = (log_probs[:, None] + gains).view(clips, -1).topk(beam)
        log_probs, chosen = log_probs.flatten(), (chosen + first_slots[:, None] * best.shape[1]).flatten()
        parents, words = chosen // best.shape[1], options.flatten()[chosen]
        sentences = torch.cat([sentences[parents], words[:, None]], dim=1)

        rows = torch.empty_like(parents).index_copy_(0, live, torch.arange(len(live), device=device))
        live = ((words != END) & log_probs.isfinite()).nonzero()[:, 0]
        if len(live) == 0:
            break
        state, words = state[rows[parents[live]]], words[live]
    return sentences.view(clips, beam, -1), log_probs.view(clips, beam)


@torch.no_grad()
def sample(
    model: LstmNetwork,
    context: Context,
    clips: int,
    count: int,
    max_words: int,
    draw: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """(clips, count, positions) words. `draw` chooses a word for each row of logits, given which sample that row is."""
    state = model.start(context, clips)
    live = torch.arange(clips * count, device=state.clips.device)
    sentences = live.new_full((clips * count, max_words + 1), END)
    words = torch.full_like(state.clips, END)
    for position in range(max_words + 1):
        logits, state = model.step(words, state, context)
        if position == 0:  # a clip's samples all begin alike
            logits, state = logits[live // count], state[live // count]
        drawn = draw(_forbid(logits, position, max_words), live % count)
        words = drawn.masked_fill_(words == END, END) if position else drawn
        sentences[:, position].index_copy_(0, live, words)
        if (position + 1) % _WORDS_BETWEEN_WAITS[live.device.type] == 0:
            if len(going := (words != END).nonzero()[:, 0]) == 0:
                break
            live, words, state = live[going], words[going], state[going]
    return sentences[:, : position + 1].reshape(clips, count, -1)


def shared_draws(count: int, seed: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Gumbel-max draws with the same noise for every clip, so that a clip's samples do not depend on its batch."""
    random = torch.Generator().manual_seed(seed)  # on the host, so that every device gets the same samples

    def draw(logits: Tensor, samples: Tensor) -> Tensor:
        uniform = torch.rand(count, logits.shape[1], generator=random).to(logits.device, non_blocking=True)
        return logits.sub_((-uniform.clamp_(min=1e-20).log()).log()[samples]).argmax(dim=1)

    return draw
