"""How often the gate passes an equal model, and a better one: python -m benchmarks.gate --captions FILE OUTPUT...

Each OUTPUT is a real system's captions of the same clips. A trial draws two systems and some clips, and deals the two
captions of each clip to the challenger and the champion. A fair coin makes the two equal. For a real gain, the coin
favours the challenger with the better caption, by just enough to give that gain over all clips.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from vidcap.data.captions import read_captions
from vidcap.data.predictions import match_predictions
from vidcap.scoring.gate import judge
from vidcap.scoring.per_clip import References
from vidcap.settings.sections import Gate


class Simulation:
    def __init__(self, captions: Path, outputs: Sequence[Path]) -> None:
        clips = read_captions([captions])
        systems = [match_predictions(path, clips) for path in outputs]
        ids = sorted(systems[0])
        self.references = [clips[clip].captions for clip in ids]
        self.captions = np.array([[system[clip] for clip in ids] for system in systems])
        truth = References.of_captions(self.references)
        self.ciders = np.array([truth.score_captions(captions.tolist()).cider for captions in self.captions])

    def passes(self, clips: int, gain: float, trials: int, seed: int = 0) -> Iterator[bool]:
        random, pairs = np.random.default_rng([seed, clips]), list(combinations(range(len(self.captions)), 2))
        for _ in range(trials):
            pair = list(pairs[random.integers(len(pairs))])
            ciders = self.ciders[pair]
            bias = gain / (2 * abs(ciders[0] - ciders[1]).mean())
            chosen = random.choice(len(self.references), clips, replace=False)
            better = ciders[:, chosen].argmax(axis=0)
            dealt = np.where(random.random(clips) < 0.5 + bias, better, 1 - better)
            challenger, champion = (self.captions[pair][side, chosen].tolist() for side in (dealt, 1 - dealt))
            yield judge(challenger, champion, [self.references[at] for at in chosen], Gate()).verdict == "better"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outputs", nargs="+", type=Path, metavar="OUTPUT")
    parser.add_argument("--captions", required=True, type=Path, help="the references")
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    os.environ["PATH"] = ""  # METEOR can only hold a model back, and would start a JVM for each trial
    simulation = Simulation(arguments.captions, arguments.outputs)
    print("| clips | an equal model | 0.03 worse | 0.05 better |")
    for clips in (10, 30, 100, 500):
        rates = [np.mean(list(simulation.passes(clips, gain, arguments.trials))) for gain in (0, -0.03, 0.05)]
        print(f"| {clips} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |", flush=True)


if __name__ == "__main__":
    main()
