"""Fitting a draft head to its dataset. docs/draft-head.md explains the method."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.layer import rms_norm, softmax_in_place
from ...model.weights import Matrix, Model
from ...spec.config import ceil_div
from ...spec.numbers import Floats
from ..image import DRAFT_LEVELS
from ..rounding.feedback import Feedback
from ..rounding.planes import Rounded, rotate, round_rows
from .dataset import Dataset
from .network import Level, Weights, first_weights, run_level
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


class Progress(NamedTuple):
    """All that one epoch leaves to the next."""

    weights: Weights
    momenta: Weights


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
        tokens, self._states, best, logits = flat
        self._starts = np.flatnonzero(np.arange(len(tokens)) % self._length < self._length - 1)
        self._batches = max(ceil_div(len(self._starts), _LARGEST_BATCH), _FEWEST_BATCHES)
        self._sample = self._starts[:: ceil_div(len(self._starts), _MEASURED_TOKENS)]

        chances = softmax_in_place(logits.astype(np.float32) / _TEACHER_TEMPERATURE)
        mass = np.bincount(best.ravel(), chances.ravel(), model.architecture.vocab)
        self._tokens = np.argsort(-mass, kind="stable")[: sizes.rows].astype(np.int32)
        row_of = np.full(len(mass), -1, np.int32)
        row_of[self._tokens] = np.arange(sizes.rows)
        self._said, self._best = row_of[tokens], row_of[best]
        self._chances = chances * (self._best >= 0)

        distinct, self._distinct = np.unique(tokens, return_inverse=True)
        table = rms_norm(_rows_of(model.embedding, distinct), np.ones(1, np.float32), 1e-30)[0]
        self._of_embedding = _Whitening(table[self._distinct[self._sample]])
        self._embedded = self._of_embedding(table)
        self._of_state = _Whitening(self._states[self._sample].astype(np.float32))
        head = _rows_of(model.head, self._tokens) * model.final_norm @ self._of_state.inverse
        rows, to_output = _narrowed(head, np.sqrt(mass[self._tokens]), sizes.rank)
        self._to_output = self._of_state.matrix @ to_output
        self._rounded_rows = integers, scales = round_rows(rotate(rows), PLANES["rows"])
        self._rows = rotate(integers * scales[:, None], inverse=False)

    @property
    def tokens_an_epoch(self) -> int:
        return len(self._starts)

    def begin(self) -> Progress:
        weights = first_weights(self._sizes.shapes, np.random.default_rng(0))
        return Progress(weights, {role: np.zeros_like(x) for role, x in weights.items()})

    def run_epoch(self, progress: Progress, epoch: int, tell: Callable[[int], object]) -> None:
        """Muon: a step is the momentum with all its singular values made alike."""
        random, steps = np.random.default_rng([1, epoch]), EPOCHS * self._batches
        batches = np.array_split(random.permutation(self._starts), self._batches)
        for step, batch in enumerate(batches, epoch * self._batches):
            rate = _RATE * min((step + 1) / _WARMING_STEPS, 1) * (1 - step / steps)
            for role, gradient in self._gradients(progress.weights, batch, random).items():
                momentum, weights = progress.momenta[role], progress.weights[role]
                momentum += gradient
                momentum *= _MOMENTUM
                weights -= rate * (_orthogonalised(momentum + gradient) + _DECAY * weights)
            tell(len(batch))

    def finish(self, weights: Weights) -> DraftHead:
        inputs: dict[str, list[NDArray]] = {}
        for _, level, _ in self._levels(weights, self._sample):
            for role, x in level.inputs.items():
                inputs.setdefault(role, []).append(x)
        matrices = {"rows": self._rounded_rows}
        for role, matrix in weights.items():
            x = np.vstack(inputs[role])
            if whitening := {"enter": self._of_state, "embed": self._of_embedding}.get(role):
                matrix, x = matrix @ whitening.folded.T, x @ whitening.inverse.T * whitening.gains
            matrices[role] = _rounded(matrix, x, PLANES[role])
        return DraftHead(self._tokens, self._of_state.gains, self._of_embedding.gains, matrices)

    def _levels(
        self, weights: Weights, places: NDArray, random: np.random.Generator | None = None
    ) -> Iterator[tuple[NDArray, Level, tuple[NDArray, NDArray]]]:
        """A level goes on only where the one before guessed the text, as in a tree that pays.

        Gives each level's places, the level, its odds, and which of its places go on.
        """
        state = self._of_state(self._states[places])
        for depth in range(DRAFT_LEVELS):
            places, kept = places + 1, 1
            if random:
                kept = random.random((len(places), self._sizes.ffn), np.float32) >= _DROPOUT
                kept = kept / np.float32(1 - _DROPOUT)
            embedded = self._embedded[self._distinct[places]]
            level = run_level(weights, "recur" if depth else "enter", state, embedded, kept)
            odds = level.output @ self._rows.T
            going = np.flatnonzero(places % self._length < self._length - 1)
            going = going[odds.argmax(axis=1)[going] == self._said[places[going] + 1]]
            yield places, level, (odds, going)
            places, state = places[going], level.state[going]

    def _gradients(self, weights: Weights, places: NDArray, random: np.random.Generator) -> Weights:
        sums = {role: np.zeros_like(x) for role, x in weights.items()}
        later = np.zeros((0, self._sizes.state), np.float32)
        for here, level, (odds, going) in reversed([*self._levels(weights, places, random)]):
            chances = self._chances[here]
            errors = softmax_in_place(odds) * chances.sum(axis=1, keepdims=True)
            which, rank = np.nonzero(chances)
            errors[which, self._best[here][which, rank]] -= chances[which, rank]
            astray = level.output - self._states[here].astype(np.float32) @ self._to_output
            of_state = np.zeros_like(level.state)
            of_state[going[: len(later)]] = later
            later = level.backward(of_state, errors @ self._rows + _STATE_WEIGHT * astray, sums)
        return sums


def _rows_of(matrix: Matrix, rows: NDArray) -> Floats:
    return np.vstack([matrix.rows(row, row + 1) for row in rows])


def _narrowed(head: Floats, importance: NDArray, rank: int) -> tuple[Floats, Floats]:
    """Rows of this rank, and what makes their input of a white state, with a mean square of 1."""
    shares = (importance / importance.sum()).astype(np.float32)
    head = head - shares @ head  # softmax ignores what all rows have in common
    values, axes = (x[..., ::-1][..., :rank] for x in np.linalg.eigh(head.T * shares @ head))
    # Rows and inputs take equal parts of an axis's size, so neither is rounded coarsely.
    parts = np.maximum(values, 1e-6 * values[0] + 1e-20) ** 0.25
    parts /= np.sqrt(np.square(parts).mean())
    return head @ axes / parts, axes * parts


def _orthogonalised(gradient: Floats) -> Floats:
    """Its elements have a mean square of about 1."""
    if len(gradient) > gradient.shape[1]:
        return _orthogonalised(gradient.T).T
    x = gradient / (np.linalg.norm(gradient) + np.float32(1e-20))
    for a, b, c in _ORTHOGONALISING:
        square = x @ x.T
        x = a * x + (b * square + c * (square @ square.T)) @ x
    return x * x.shape[1] ** 0.5


def _rounded(weights: Floats, inputs: Floats, planes: int) -> Rounded:
    turned = rotate(inputs, inverse=False)
    matrix = Matrix(shape=weights.shape, rows=lambda start, stop: weights[start:stop])
    return Feedback(turned.T @ turned).round(matrix, planes)
