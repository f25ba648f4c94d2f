"""The vocabulary as each backbone's text encoder sees it, for the generators that match words to clips."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vidcap.features.extractor import Extractor
from vidcap.features.table import FeatureTable
from vidcap.models.vocabulary import Vocabulary
from vidcap.progress import say
from vidcap.software import code_hash
from vidcap.storage import digest, replacing


def lexicon(
    name: str,
    extractor: Extractor,
    table: FeatureTable,
    captions: dict[str, Sequence[str]],
    vocabulary: Vocabulary,
    state: Path,
) -> np.ndarray:
    """(tokens, size). All zeros, which match nothing, if the feature has no text encoder that suits the captions."""
    ids = list(captions)
    inputs = [extractor.key, table.checksums(ids), [captions[clip][0] for clip in ids], vocabulary.words]
    kept = state / "lexicons" / f"{digest([code_hash('stages.lexicon'), inputs])}.npy"  # a new seed needs no new one
    if not kept.exists():
        from vidcap.features.embedding import text_embedder
        from vidcap.models.word_match import text_encoder_fits, word_vectors

        embed = text_embedder(extractor)
        suits = embed and text_encoder_fits(embed, table.arrays(ids), list(captions.values()))
        say(f"{name}: embedding {len(vocabulary.words):,} words." if suits else f"{name}: checked its text encoder.")
        with replacing(kept) as draft:
            np.save(
                draft,
                word_vectors(embed, vocabulary) if embed and suits else np.zeros((len(vocabulary), table.size), "f"),
            )
    vectors: np.ndarray = np.load(kept)
    if not vectors.any():
        say(f"'{name}' has no text encoder that suits these clips and captions, so the models go without it.")
    return vectors
