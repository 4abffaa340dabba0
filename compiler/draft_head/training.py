"""Fitting a draft head to its dataset. docs/draft-head.md explains the method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optax
from numpy.typing import NDArray

from ...model.accelerator import jax, jnp
from ...model.layer import Array, Arrays, rms_norm, softmax
from ...model.weights import Matrix, Model
from ...spec.config import ceil_div
from ...spec.numbers import Floats
from ..image import DRAFT_LEVELS
from ..rounding.feedback import Feedback
from ..rounding.planes import Rounded, rotate, round_rows
from .dataset import Dataset
from .network import Level, first_weights, run_level
from .weights import PLANES, DraftHead, Sizes

EPOCHS = 5
_LARGEST_BATCH, _FEWEST_BATCHES = 1536, 16
_RATE, _WARMING_STEPS, _MOMENTUM, _DECAY = 1.6e-3, 10, 0.9, 0.5
_DROPOUT = 0.1
# Below 1, since it is the model's best token that counts most.
_TEACHER_TEMPERATURE = 0.7
# How much it counts to match the model's own next state, beside its best tokens.
_STATE_WEIGHT = 0.3
_MEASURED_TOKENS = 16_384
# Odd polynomials which, one after another, take a singular value to about 1.
_ORTHOGONALISING = ((4.08, -6.89, 2.93), (3.95, -6.3, 2.64), (3.74, -5.59, 2.3), (2.88, -3.14, 1.2))
# The share of a batch that each level takes: those whose guesses were right so far, then others.
_LEVEL_SHARES = (1, 0.55, 0.35)


class Progress(NamedTuple):
    """All that one epoch leaves to the next."""

    weights: Arrays
    optimiser: Any


class _Whitening:
    """Inputs are evened out by `gains` on the device. The rest is folded into their matrix."""

    def __init__(self, sample: Floats) -> None:
        sizes = np.sqrt(np.square(sample).mean(axis=0))
        self.gains = 1 / np.maximum(sizes, 0.1 * np.median(sizes) + 1e-6)
        evened = sample * self.gains
        values, axes = np.linalg.eigh(evened.T @ evened / len(sample))
        roots = np.sqrt(np.maximum(values, 0) + 0.1 * np.median(values).clip(0) + 1e-3)
        self.folded = axes / roots
        self.matrix = self.gains[:, None] * self.folded
        self.inverse = axes * roots / self.gains[:, None]

    def __call__(self, x: NDArray) -> Floats:
        return x.astype(np.float32) @ self.matrix


class Trainer:
    def __init__(self, model: Model, dataset: Dataset) -> None:
        self._sizes = sizes = Sizes.of(model.architecture)
        self._length = dataset.tokens.shape[1]
        flat: list[NDArray] = [x.reshape(-1, *x.shape[2:]) for x in dataset]
        tokens, states, best, logits = flat
        self._starts = np.flatnonzero(np.arange(len(tokens)) % self._length < self._length - 1)
        self._batches = max(ceil_div(len(self._starts), _LARGEST_BATCH), _FEWEST_BATCHES)
        self._sample = self._starts[:: ceil_div(len(self._starts), _MEASURED_TOKENS)]

        chances = softmax(logits.astype(np.float32) / _TEACHER_TEMPERATURE)
        mass = np.bincount(best.ravel(), chances.ravel(), model.architecture.vocab)
        self._tokens = np.argsort(-mass, kind="stable")[: sizes.rows].astype(np.int32)
        row_of = np.full(len(mass), -1, np.int32)
        row_of[self._tokens] = np.arange(sizes.rows)
        said, best = row_of[tokens], row_of[best]
        chances = chances * (best >= 0)

        distinct, which = np.unique(tokens, return_inverse=True)
        table = rms_norm(model.embedding.take(distinct), 1, 1e-30)
        self._of_embedding = _Whitening(table[which[self._sample]])
        self._of_state = _Whitening(states[self._sample].astype(np.float32))
        head = model.head.take(self._tokens) * model.final_norm @ self._of_state.inverse
        rows, to_output = _narrowed(head, np.sqrt(mass[self._tokens]), sizes.rank)
        self._rounded_rows = integers, scales = round_rows(rotate(rows), PLANES["rows"])
        self._text = jax.device_put(
            _Text(
                states=states,
                embedded=self._of_embedding(table),
                which=which,
                said=said,
                best=best,
                chances=chances,
                goes_on=np.arange(len(tokens)) % self._length < self._length - 1,
                whiten=self._of_state.matrix,
                to_output=self._of_state.matrix @ to_output,
                rows=rotate(integers * scales[:, None], inverse=False),
            )
        )
        steps = EPOCHS * self._batches
        self._optimiser = optax.contrib.muon(
            lambda step: _RATE * jnp.minimum((step + 1) / _WARMING_STEPS, 1) * (1 - step / steps),
            beta=_MOMENTUM,
            ns_steps=4,
            ns_coeffs=_ORTHOGONALISING,
            weight_decay=_DECAY,
            consistent_rms=1.0,
        )
        self._step = jax.jit(self._take_step)

    @property
    def tokens_an_epoch(self) -> int:
        return max(len(self._starts) // self._batches, 1) * self._batches

    def begin(self) -> Progress:
        weights = first_weights(self._sizes.shapes, np.random.default_rng(0))
        return Progress(weights, self._optimiser.init(weights))

    def run_epoch(self, progress: Progress, epoch: int, tell: Callable[[int], object]) -> Progress:
        order = np.random.default_rng([1, epoch]).permutation(self._starts)
        batches = np.resize(order, self.tokens_an_epoch).reshape(self._batches, -1)
        for step, batch in enumerate(batches, epoch * self._batches):
            progress = jax.block_until_ready(self._step(progress, self._text, batch, step))
            tell(len(batch))
        return progress

    def finish(self, weights: Arrays) -> DraftHead:
        inputs: dict[str, list[NDArray]] = {}
        for _, level, _, live in jax.jit(_levels)(weights, self._text, self._sample):
            for role, x in level.inputs.items():
                inputs.setdefault(role, []).append(np.asarray(x) * np.asarray(live)[:, None])
        matrices = {"rows": self._rounded_rows}
        for role, matrix in weights.items():
            x = np.vstack(inputs[role])
            if whitening := {"enter": self._of_state, "embed": self._of_embedding}.get(role):
                matrix, x = matrix @ whitening.folded.T, x @ whitening.inverse.T * whitening.gains
            matrices[role] = _rounded(np.asarray(matrix), x, PLANES[role])
        return DraftHead(self._tokens, self._of_state.gains, self._of_embedding.gains, matrices)

    def _take_step(self, progress: Progress, text: "_Text", places: Array, step: int) -> Progress:
        gradients = jax.grad(_loss)(progress.weights, text, places, jax.random.key(step))
        updates, optimiser = self._optimiser.update(gradients, progress.optimiser, progress.weights)
        weights: Any = optax.apply_updates(progress.weights, updates)
        return Progress(weights, optimiser)


class _Text(NamedTuple):
    """The dataset by position, with tokens as the head's rows or -1, and the fixed matrices."""

    states: Array
    embedded: Array  # of each distinct token
    which: Array  # of those
    said: Array
    best: Array
    chances: Array
    goes_on: Array  # its window does
    whiten: Array
    to_output: Array
    rows: Array


def _levels(
    weights: Arrays, text: _Text, places: Array, seed: Array = None
) -> list[tuple[Array, Level, Array, Array]]:
    """Each level's places, the level, its odds, and which of its places count.

    A level goes on only where the one before guessed the text, as in a tree that pays.
    """
    state, live = text.states[places].astype(np.float32) @ text.whiten, jnp.ones(len(places), bool)
    levels, count = [], len(places)
    for depth in range(DRAFT_LEVELS):
        going = jnp.argsort(~live)[: max(round(_LEVEL_SHARES[depth] * count), 1)]
        places, state, live, kept = places[going] + 1, state[going], live[going], 1
        if seed is not None:
            shape, own = (len(places), len(weights["gate"])), jax.random.fold_in(seed, depth)
            kept = (jax.random.bits(own, shape, np.uint8) >= 256 * _DROPOUT) / (1 - _DROPOUT)
        embedded = text.embedded[text.which[places]]
        level = run_level(weights, "recur" if depth else "enter", state, embedded, kept)
        levels.append((places, level, odds := level.output @ text.rows.T, live))
        guessed = text.goes_on[places] & (odds.argmax(axis=1) == text.said[places + 1])
        state, live = level.state, live & guessed
    return levels


def _loss(weights: Arrays, text: _Text, places: Array, seed: Array) -> Array:
    total = 0
    for here, level, odds, live in _levels(weights, text, places, seed):
        liked = jnp.take_along_axis(odds, text.best[here], axis=1)
        surprise = text.chances[here] * (jax.nn.logsumexp(odds, axis=1, keepdims=True) - liked)
        astray = level.output - text.states[here].astype(np.float32) @ text.to_output
        total += live @ (surprise.sum(axis=1) + _STATE_WEIGHT / 2 * (astray * astray).sum(axis=1))
    return total


def _narrowed(head: Floats, importance: NDArray, rank: int) -> tuple[Floats, Floats]:
    """Rows of this rank, and what makes their input of a white state, with a mean square of 1."""
    shares = (importance / importance.sum()).astype(np.float32)
    head = head - shares @ head  # softmax ignores what all rows have in common
    values, axes = (x[..., ::-1][..., :rank] for x in np.linalg.eigh(head.T * shares @ head))
    # Rows and inputs take equal parts of an axis's size, so neither is rounded coarsely.
    parts = np.maximum(values, 1e-6 * values[0] + 1e-20) ** 0.25
    parts /= np.sqrt(np.square(parts).mean())
    return head @ axes / parts, axes * parts


def _rounded(weights: Floats, inputs: Floats, planes: int) -> Rounded:
    turned = rotate(inputs, inverse=False)
    matrix = Matrix(shape=weights.shape, rows=lambda start, stop: weights[start:stop])
    return Feedback(turned.T @ turned).round(matrix, planes)
