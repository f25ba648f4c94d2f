"""Choose how much each member's votes count, on the validation clips."""

from collections.abc import Callable

import numpy as np

Weights = dict[str, float]

_FACTORS = (1 / 10, 1 / 3, 3, 10)
_STANDARD_ERRORS = 2.0  # by which a change must gain; on a few dozen clips, the best score alone follows the noise


def choose_weights(start: Weights, ciders: Callable[[Weights], np.ndarray]) -> Weights:
    """Change one of the starting weights at a time, for as long as that clearly helps.

    `ciders` gives the CIDEr of each validation clip's pick under some weights.
    """
    weights, free = start, list(start)
    scores = ciders(weights)
    while len(free) > 1 and len(scores) > 1:
        trials = [(name, weights | {name: weights[name] * factor}) for name in free for factor in _FACTORS]
        results = [ciders(trial) for _, trial in trials]
        gains = np.stack(results) - scores
        sure = gains.mean(axis=1) - _STANDARD_ERRORS * gains.std(axis=1, ddof=1) / np.sqrt(len(scores))
        if sure[best := int(sure.argmax())] <= 0:
            break
        (name, weights), scores = trials[best], results[best]
        free.remove(name)
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}
