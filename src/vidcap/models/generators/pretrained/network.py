"""The language model of a vision-language model, run over trees of captions behind prompts.

A forest goes into one sequence: the prompts, and then the trees' tokens. The attention mask keeps them apart.
Batches are made on the host, and the work on them depends only on their shapes, so a CUDA graph can replay it.
"""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import Cache

from vidcap.features import quantised
from vidcap.features.backbones.vision_language import Prompt, VisionLanguageModel
from vidcap.features.extractor import Extractors
from vidcap.features.kinds.tokens import Tokens
from vidcap.models.cuda_graphs import Batch, power_of_two
from vidcap.models.generators.pretrained import Pretrained
from vidcap.models.generators.pretrained.forest import Forest

TokenIds = Sequence[int]
Views = Sequence[np.ndarray]  # visual tokens, in parts that fill one prompt each

# Not cuDNN's, which is compiled anew for each length of sequence.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_NODES_STEP = 64  # a padded forest has a multiple of this many nodes


class LanguageModel:
    def __init__(self, source: VisionLanguageModel, prompt: Prompt) -> None:
        self.prompt, self._tokenizer = prompt, source.processor.tokenizer
        self.decoder = _with_same_weights(source.model.get_decoder())  # an adapter changes only this copy
        self._embed, self._head = source.model.get_input_embeddings(), source.model.get_output_embeddings()
        self.device = prompt.ids.device
        self.stops = {prompt.stop, self._tokenizer.eos_token_id}
        unsayable = {*source.special_tokens(), *range(len(self._tokenizer), self._head.out_features)} - self.stops
        self.unsayable = torch.tensor(sorted(unsayable), dtype=torch.long, device=self.device)

    @classmethod
    def of(cls, design: Pretrained, extractors: Extractors) -> "LanguageModel":
        settings, source = source_of(design, extractors)
        return cls(source, source.prompt(design.prompt, design.frames_together, settings.side))

    def freeze(self, precision: str) -> None:
        """Once its weights are final, it may run in integers. In 8 bits, its outliers would make captions worse."""
        if quantised.is_used(precision):
            self.decoder, self._head = (quantised.convert(each, bits=16) for each in (self.decoder, self._head))

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        """A caption that spells out a special token is still only text."""
        texts = [self.prompt.lead + caption for caption in captions]
        return list(self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"])

    def decode(self, tokens: TokenIds) -> str:
        """On one line, as the training captions are. A blank line would end a subtitle's cue."""
        return " ".join(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False).split())

    def views(self, rows: np.ndarray) -> Views:
        return np.split(rows, len(rows) // len(self.prompt.visual))

    def with_nodes(self, forests: Sequence[Forest], first: int) -> Batch:
        """A row for each of these equally long forests, of its nodes from `first` on."""
        visible = np.stack([forest.visible(range(first, len(forest))) for forest in forests])
        roots, others = np.split(visible, [forests[0].roots], axis=2)
        return {
            "tokens": torch.tensor([forest.tokens[first:] for forest in forests], dtype=torch.long),
            "depths": torch.tensor([forest.depths[first:] for forest in forests], dtype=torch.long),
            "visible": torch.from_numpy(np.concatenate([roots.repeat(len(self.prompt.ids), axis=2), others], axis=2)),
        }

    def with_prompts(self, clips: Sequence[Views], forests: Sequence[Forest]) -> Batch:
        return self.with_nodes(forests, forests[0].roots) | {"views": torch.from_numpy(np.array(clips))}

    def with_captions(self, views: Views, captions: Sequence[Sequence[TokenIds]], padded: bool = False) -> Batch:
        """One row that holds each view's captions. If `padded`, it has one of a few shapes."""
        forest = Forest(len(views))
        nodes = [node for root, own in enumerate(captions) for tokens in own for node in forest.add(root, tokens)]
        targets = [token for tokens in chain(*captions) for token in (*tokens, self.prompt.stop)]
        forest.pad(-len(forest) % _NODES_STEP if padded else 0)
        spare = power_of_two(max(len(nodes), len(forest))) - len(nodes) if padded else 0
        wanted = {"nodes": nodes, "targets": targets, "real": [True] * len(nodes)}
        return self.with_prompts([views], [forest]) | {
            name: F.pad(torch.tensor(values), (0, spare)) for name, values in wanted.items()
        }

    def log_probs(self, batch: Batch) -> Tensor:
        """The log-probability of each token of the captions, and of their ends, one after another. Padding gets 0."""
        log_probs = self.logits(batch)[0].log_softmax(dim=1, dtype=torch.float32)
        return log_probs[batch["nodes"], batch["targets"]].where(batch["real"], 0)

    def logits(self, batch: Batch, cache: Cache | None = None) -> Tensor:
        """(rows, nodes, words): what follows each node. With prompts, the roots come first."""
        embedded, visible = self._embed(batch["tokens"]), batch["visible"]
        positions = self.prompt.positions[..., None, -1:] + batch["depths"]
        if "views" not in batch:
            return self._head(self._run(embedded, positions, visible, cache))
        (rows, roots), length = batch["views"].shape[:2], len(self.prompt.ids)
        prompts = self.prompt.fill(self._embed, batch["views"].flatten(0, 1)).view(rows, roots * length, -1)
        within = torch.block_diag(*[visible.new_ones(length, length).tril()] * roots)
        states = self._run(
            torch.cat([prompts, embedded], dim=1),
            torch.cat([self.prompt.positions[..., None, :].tile(rows, roots), positions], dim=-1),
            torch.cat([F.pad(within, (0, embedded.shape[1])).expand(rows, -1, -1), visible], dim=1),
            cache,
        )
        return self._head(torch.cat([states[:, length - 1 : len(within) : length], states[:, len(within) :]], dim=1))

    def _run(self, embedded: Tensor, positions: Tensor, visible: Tensor, cache: Cache | None) -> Tensor:
        with sdpa_kernel(_ATTENTION):
            output = self.decoder(
                inputs_embeds=embedded,
                attention_mask=embedded.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)[:, None],
                position_ids=positions,
                cache=cache,
                use_cache=cache is not None,
            )
        return output.last_hidden_state


def source_of(design: Pretrained, extractors: Extractors) -> tuple[Tokens, VisionLanguageModel]:
    """The feature that a generator reads, and the model whose vision tower gives it."""
    extractor: Any = extractors[design.tokens[0]]
    return extractor.settings, extractor.settings.model(extractor)


def _with_same_weights(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module, {id(parameter): parameter for parameter in module.parameters()})
