"""Fits the starting weights of host/drafting/chances.py, and prints them.

    python scripts/fit_auto.py IMAGE.tercet

The image needs a draft head. The prompts beside this file were written by a language model for
this purpose, and no benchmark uses them.
"""

import sys
from pathlib import Path

import numpy as np

from tercet.host import load
from tercet.host.drafting import Auto
from tercet.host.drafting.chances import WITH_HEAD, WITHOUT_HEAD
from tercet.host.drafting.cost import growing_by
from tercet.model.text.prompt_file import read_prompts
from tercet.perf.bench.prompts import answer_prompts

PROMPTS = Path(__file__).with_name("auto_prompts.jsonl")
SHRINKAGE = 0.3


class Recording(Auto):
    def __init__(self, seen):
        super().__init__(growing_by(0))
        self._seen = seen

    def catch_up(self):
        self._seen += [(evidence, token) for _, evidence, token in self.lessons]
        super().catch_up()


def features(evidence, token):
    """A row for each token on offer, and which of them came."""
    offered = sorted({x for pairs in evidence for x, _ in pairs})
    columns = [dict(pairs) for pairs in evidence]
    rows = [[1, *(column.get(x, 0) for column in columns)] for x in offered]
    return np.array(rows, float).reshape(-1, 1 + len(evidence)), np.equal(offered, token)


def fit(samples, count):
    """Newton's method on the log-likelihood."""
    weights = np.zeros(count)
    for _ in range(12):
        slope, curvature = -SHRINKAGE * weights, SHRINKAGE * np.eye(count)
        for rows, came in samples:
            odds = np.exp(rows @ weights)
            chances = odds / (1 + odds.sum())
            mean = chances @ rows
            slope += came @ rows - mean
            curvature += rows.T * chances @ rows - np.outer(mean, mean)
        step = np.linalg.solve(curvature, slope)
        weights += step / max(np.abs(step).max() / 2, 1)
    return tuple(weights.round(2).tolist())


def without_head(evidence):
    """As if the head had not run, and so had offered nothing."""
    *offers, present, recent = evidence[: len(WITHOUT_HEAD) - 1]
    offered = {x for pairs in offers for x, _ in pairs}
    return [*offers, *([x for x in pairs if x[0] in offered] for pairs in (present, recent))]


def main(image):
    seen = []
    with load(image, backend="golden", draft=Recording(seen)) as runner:
        answer_prompts(
            runner, read_prompts(PROMPTS), True, {"max_new": 80}, lambda: Recording(seen)
        )
    headed = [features(*x) for x in seen if len(x[0]) == len(WITH_HEAD) - 1]
    print("WITHOUT_HEAD =", fit([features(without_head(x), y) for x, y in seen], len(WITHOUT_HEAD)))
    print("WITH_HEAD =", fit(headed, len(WITH_HEAD)))
    return seen


if __name__ == "__main__":
    main(sys.argv[1])
