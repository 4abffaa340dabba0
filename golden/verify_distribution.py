"""One node's sampling distribution: filtering it, drawing from it and judging a draft by it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..spec.numbers import FLOAT_MAX, SCORE_FRACTION, Integers, Reals, float_bits, float_value
from ..spec.sampling import (
    DOUBT_BITS,
    DOUBT_FRACTION,
    MARGIN_SHIFT,
    NORMALISER_BITS,
    PROBABILITY_FRACTION,
    Distribution,
    Sampler,
)
from ..spec.verify import (
    EMPTYING_STEPS,
    STEP_MASK,
    TOTAL_STEP,
    UNCOMPARED_BITS,
    UNIFORM_BITS,
    WEIGHT_FRACTION,
    Purpose,
)
from ..support.jit import compiled
from .verify_arithmetic import best_with_noise, logarithm, score, uniform, weight

_ONE = 1 << WEIGHT_FRACTION
_LAST_TOKEN = 2**18 - 1


@dataclass(frozen=True)
class Choices:
    """Tokens that may be drawn, in ascending order, with their scores."""

    tokens: Integers
    scores: Integers

    def draw(self, seed: int, position: int, purpose: Purpose) -> int:
        winner = best_with_noise(self.tokens, self.scores, seed, position, int(purpose))
        return int(self.tokens[winner])

    def favoured(self, noise: Integers | int, guesses: Sequence[int], margin: int) -> int | None:
        """The best of the guesses, if it is less than the margin below the best of all."""
        sums, guessed = self.scores + noise, np.flatnonzero(np.isin(self.tokens, guesses))
        if not len(guessed):
            return None
        best = guessed[np.argmax(sums[guessed])]
        return int(self.tokens[best]) if sums.max() - sums[best] < margin << MARGIN_SHIFT else None


def inverse_temperature_of(sampler: Sampler) -> float:
    return abs(float_value(sampler.inverse_temperature))


def rank(logits: Reals, count: int) -> Integers:
    """The best tokens, best first, and the lowest id first among equals."""
    if count >= len(logits):
        return np.argsort(-logits, kind="stable")
    _list_best(logits, best := np.empty(count, np.int64))
    return best


@compiled
def _list_best(logits: Reals, best: Integers) -> None:
    least = -np.inf
    for token in range(len(logits)):
        if logits[token] > least:
            place = min(token, len(best) - 1)
            while place and logits[best[place - 1]] < logits[token]:
                best[place], place = best[place - 1], place - 1
            best[place] = token
            least = logits[best[-1]] if token >= len(best) - 1 else least


def survivors(logits: Reals, sampler: Sampler) -> Choices:
    """What top-k, top-p and min-p leave, in that order."""
    scores = score(logits, inverse_temperature_of(sampler))
    if not (sampler.top_k or sampler.cuts_vocabulary):
        return Choices(np.arange(len(logits)), scores)
    tokens = rank(logits, sampler.top_k or len(logits))
    ranked, kept = scores[tokens], np.ones(len(tokens), bool)
    if sampler.min_p_gap:
        kept &= ranked[0] - ranked < sampler.min_p_gap
    if sampler.top_p:
        reference, total = _list_total(ranked) if sampler.top_k else running_total(scores)
        weights = weight(ranked - reference)
        limit = (total >> UNCOMPARED_BITS) * sampler.top_p >> PROBABILITY_FRACTION
        kept &= np.cumsum(weights) - weights >> UNCOMPARED_BITS < limit
    kept[0] = True
    tokens = np.sort(tokens[kept])
    return Choices(tokens, scores[tokens])


def doubt(logits: Reals, sampler: Sampler) -> int:
    scores = score(logits, inverse_temperature_of(sampler))
    reference, total = running_total(scores)
    gap = int(reference + logarithm(np.array([total]))[0] - scores.max())
    return min(max(gap >> SCORE_FRACTION - DOUBT_FRACTION, 0), 2**DOUBT_BITS - 1)


def describe(logits: Reals, choices: Choices, sampler: Sampler, address: int) -> Distribution:
    if sampler.top_k:
        reference, total = _list_total(choices.scores)
        last_token = int(choices.tokens[::-1][logits[choices.tokens[::-1]].argmin()])
        last_logit = logits[last_token]
    else:
        reference, total = running_total(choices.scores)
        last_token, last_logit = _LAST_TOKEN, -FLOAT_MAX
    return Distribution(
        logits=address,
        normaliser=int(reference + logarithm(np.array([total]))[0]) % 2**NORMALISER_BITS,
        last_logit=float_bits(last_logit),
        last_token=last_token,
    )


def _list_total(scores: Integers) -> tuple[int, int]:
    """A reference, and the total weight relative to it."""
    return int(scores.max()), int(weight(scores - scores.max()).sum())


def running_total(scores: Integers) -> tuple[int, int]:
    """The same of a stream, whose total shifts down whenever its reference rises."""
    references = np.maximum.accumulate(scores | STEP_MASK)
    rises = np.diff(references, prepend=references[0]) >> SCORE_FRACTION
    starts = np.append(0, np.flatnonzero(rises))
    sums = np.add.reduceat(weight(scores - references), starts)
    total = 0
    for rise, part in zip(rises[starts].tolist(), sums.tolist(), strict=True):
        total = part + (total >> rise if rise < EMPTYING_STEPS * TOTAL_STEP else 0)
    return int(references[-1]), total


class Odds:
    """A distribution, rebuilt from its logits as the second pass sees it."""

    def __init__(self, logits: Reals, distribution: Distribution, sampler: Sampler) -> None:
        last = float_value(distribution.last_logit)
        tied = (logits == last) & (np.arange(len(logits)) <= distribution.last_token)
        half = 1 << NORMALISER_BITS - 1
        self.possible = (logits > last) | tied
        self.scores = score(logits, inverse_temperature_of(sampler))
        self.log_probabilities = self.scores - ((distribution.normaliser ^ half) - half)


def passes(
    tokens: Integers | int, target: Odds, draft: Odds, seeds: ArrayLike, position: int
) -> NDArray[np.bool_]:
    """True with probability min(1, p/q), for each token and its seed."""
    ratios = weight(target.log_probabilities[tokens] - draft.log_probabilities[tokens])
    thresholds = np.where(draft.possible[tokens], ratios, _ONE) >> WEIGHT_FRACTION - UNIFORM_BITS
    return target.possible[tokens] & (uniform(seeds, position, 0, Purpose.ACCEPT) < thresholds)


def residual(target: Odds, draft: Odds) -> Choices:
    """max(0, p - q), as p (1 - q/p)."""
    ratios = weight(draft.log_probabilities - target.log_probabilities)
    shares = _ONE - np.where(draft.possible, ratios, 0)
    tokens = np.flatnonzero(target.possible & (shares > 0))
    return Choices(tokens, target.scores[tokens] + logarithm(shares[tokens]))
