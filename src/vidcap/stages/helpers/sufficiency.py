"""Whether a data set is large enough to train on, and to judge a model by."""

from collections import Counter
from collections.abc import Iterable, Mapping

from vidcap.data.text import words
from vidcap.errors import printable
from vidcap.settings.sections import Checks, Gate, Words

_LEAST_COVERAGE = 0.9  # of the words in the training captions


def shortfalls(sizes: Mapping[str, int], reasons: Mapping[str, str], excluded: int, checks: Checks) -> list[str]:
    """Why the clips that are left cannot be trained on, if they cannot."""
    total = sum(sizes.values()) + excluded
    errors = []
    if excluded > checks.max_excluded * total + 1e-9:
        share = -(-100 * excluded // total) / 100
        errors.append(
            f"{excluded:,} of {total:,} clips cannot be used, more than the {checks.max_excluded:.0%} allowed:\n"
            f"{list_reasons(reasons)}\n"
            f"Mend or remove them, or go on without them with --set validate.max_excluded={share}"
        )
    for split in ("train", "val"):
        if not sizes.get(split):
            errors.append(
                f"The {split} split is empty{' once bad clips are set aside' if excluded else ''}. Add clips, or mark "
                f"some as '{split}' in a split column; without that column, validate.val_share decides."
            )
    return errors


def list_reasons(reasons: Mapping[str, str], limit: int = 10) -> str:
    lines = [printable(f"  {clip}: {reason}") for clip, reason in list(reasons.items())[:limit]]
    if len(reasons) > limit:
        lines.append("  ... (`vidcap validate` lists them all)")
    return "\n".join(lines)


def weaknesses(val_clips: int, train_captions: Iterable[str], settings: Words | None) -> list[str]:
    """What a user should know before waiting for a model of these data.

    `settings` is None if the model has no need to learn its language from the captions.
    """
    notes = []
    if val_clips < Gate.MIN_CLIPS:
        notes.append(
            f"Too few validation clips: there are {val_clips}, and the gate needs {Gate.MIN_CLIPS}. The model will be "
            "registered, but it cannot become champion by itself. Add some; if your data has no splits, raise "
            "validate.val_share."
        )
    if settings is None:
        return notes
    counts = Counter(word for caption in train_captions for word in words(caption))
    kept = [count for count in counts.values() if count >= settings.min_count]
    if sum(kept) < _LEAST_COVERAGE * counts.total():
        notes.append(
            f"Too few words to learn from: the model can say only the {len(kept):,} words that the training captions "
            f"hold {settings.min_count} times or more, and {1 - sum(kept) / counts.total():.0%} of the text is other "
            "words. Expect vague or garbled captions. Add captions, or run the default recipe on videos."
        )
    return notes
