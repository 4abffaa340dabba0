"""Fitting a draft head to its dataset. docs/draft-head.md explains the method."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import optax
from numpy.typing import NDArray

from ...model.accelerator import jax, jnp
from ...model.layer import Array, Arrays, rms_norm, softmax
from ...model.weights import Matrix, Model
from ...spec.config import ceil_div
from ...spec.numbers import Floats
from ..rounding.feedback import Feedback
from ..rounding.planes import Rounded, rotate, round_rows, storable
from .dataset import STATE, Dataset
from .network import Network, first_weights
from .optimiser import muon, product, transposed
from .sizes import Sizes, planes_of
from .weights import DraftHead

# A longer text is read less often.
_EPOCHS, _FEWER_EPOCHS, _LONG_TEXT = 4, 3, 1 << 20
_LARGEST_BATCH, _FEWEST_BATCHES = 4, 16  # of windows
_DROPOUT = 0.1
# Of the windows that lack their earlier layers, as on a core with no room for those.
_UNTAPPED = 0.03
# Below 1, since it is the model's best token that counts most.
_TEACHER_TEMPERATURE = 0.7
# How much it counts to match the model's own next state, beside its best tokens.
_STATE_WEIGHT = 0.05
_MEASURED_TOKENS = 16_384
# The share of a window that each level takes: where the levels before were nearest the text.
# Any further level is like the last.
_LEVEL_SHARES = (1, 0.5, 0.22)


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


class _Window(NamedTuple):
    """By position. Tokens are the head's rows, or -1."""

    states: Array
    which: Array  # of the distinct tokens
    said: Array
    best: Array
    logits: Array


class _Fixed(NamedTuple):
    embedded: Array  # of each distinct token
    whiten: list[Array]  # by tap
    to_output: Array
    rows: Array
    kept: Array  # masks of dropout. Drawing new ones would take a twentieth of the time


class _Learner(Network):
    def multiply(self, role: str, x: Array) -> Array:
        return product(x, self.weights[role])


class _Watcher(Network):
    inputs: dict[str, list[Array]]

    def multiply(self, role: str, x: Array) -> Array:
        self.inputs.setdefault(role, []).append(x)
        return super().multiply(role, x)


class Trainer:
    def __init__(self, model: Model, dataset: Dataset, opening: int) -> None:
        """The windows start with so many tokens that they share."""
        shape, (windows, length) = model.architecture, dataset.tokens.shape
        self._sizes, self._head_size = (sizes := Sizes.of(shape)), shape.head_size
        self._dataset, self._first = dataset, max(opening - 1, 0)
        self._batch = min(max(windows // _FEWEST_BATCHES, 1), _LARGEST_BATCH)
        self._sample = np.arange(0, windows, ceil_div(windows * length, _MEASURED_TOKENS))

        mass, spread = np.zeros((2, shape.vocab))
        for best, logits in zip(dataset.best, dataset.logits, strict=True):
            chances = _chances(logits[self._first :].astype(np.float32))
            own = np.bincount(best[self._first :].ravel(), chances.ravel(), shape.vocab)
            mass, spread = mass + own, spread + np.sqrt(own)  # many windows count more than one
        self._tokens = np.argsort(-spread, kind="stable")[: sizes.rows].astype(np.int32)
        self._row_of = np.full(len(mass), -1, np.int32)
        self._row_of[self._tokens] = np.arange(sizes.rows)

        self._distinct = np.unique(dataset.tokens)
        table = rms_norm(model.embedding.take(self._distinct), 1, 1e-30)
        sample = self._windows(self._sample)
        self._of_embedding = _Whitening(table[sample.which[:, self._first :].ravel()])
        states = sample.states[:, self._first :].view(STATE).astype(np.float32)
        self._of_states = [*map(_Whitening, np.vstack(states).swapaxes(0, 1))]
        head = model.head.take(self._tokens) * model.final_norm @ self._of_states[-1].inverse
        rows, to_output = _narrowed(head, np.sqrt(mass[self._tokens]), sizes.rank)
        integers, scales = round_rows(rotate(rows), planes_of("rows"))
        # Its proposals are logits like the model's, to which a sampler's temperature applies.
        self._rounded_rows = integers, storable(scales * _TEACHER_TEMPERATURE)
        masks = np.random.default_rng(0).random((8 * length, sizes.ffn))
        self._fixed = jax.device_put(
            _Fixed(
                embedded=self._of_embedding(table),
                whiten=[x.matrix.T for x in self._of_states],
                to_output=to_output.T,
                rows=rotate(integers * scales[:, None], inverse=False),
                kept=np.float32(masks > _DROPOUT) / (1 - _DROPOUT),
            )
        )
        self.epochs = _EPOCHS if dataset.tokens.size <= _LONG_TEXT else _FEWER_EPOCHS
        self._optimiser = muon(self.epochs * (windows // self._batch))
        self._step = jax.jit(self._take_step, donate_argnums=0)

    @property
    def windows_an_epoch(self) -> int:
        return len(self._dataset.tokens) // self._batch * self._batch

    def begin(self) -> Progress:
        weights = first_weights(self._sizes, np.random.default_rng(0))
        return Progress(weights, self._optimiser.init(weights))

    def run_epoch(self, progress: Progress, epoch: int, tell: Callable[[int], object]) -> Progress:
        random = np.random.default_rng([1, epoch])
        order = random.permutation(len(self._dataset.tokens))[: self.windows_an_epoch]
        progress = jax.tree.map(jnp.array, progress)
        for batch in order.reshape(-1, self._batch):
            seeds = random.integers(2**30, size=len(batch))
            progress = self._step(progress, self._fixed, self._windows(batch), seeds)
            jax.block_until_ready(progress)
            tell(len(batch))
        return progress

    def finish(self, weights: Arrays) -> DraftHead:
        @jax.jit
        def hessians(weights: Arrays, fixed: _Fixed, window: _Window) -> Arrays:
            (watcher := _Watcher(weights, self._head_size)).inputs = {}
            list(self._levels(watcher, fixed, window))
            return {role: (x := jnp.vstack(y)).T @ x for role, y in watcher.inputs.items()}

        totals = dict.fromkeys(weights, 0.0)
        for index in self._sample:
            own = hessians(weights, self._fixed, self._windows(index))
            totals = {role: x + np.asarray(own[role]) for role, x in totals.items()}
        *taps, last = self._of_states
        whitenings = {f"tap.{index}": x for index, x in enumerate(taps)} | {"enter": last}
        vectors = {f"{role}_gains": x.gains for role, x in whitenings.items() if role != "enter"}
        vectors |= {"state_gains": last.gains, "embedding_gains": self._of_embedding.gains}
        whitenings |= dict.fromkeys(("embed", "cache_token", "query_token"), self._of_embedding)
        matrices = {}
        for role, matrix in weights.items():
            hessian: Any = totals[role]
            if whitening := whitenings.get(role):
                back = whitening.inverse.T * whitening.gains
                matrix, hessian = matrix @ whitening.folded.T, back.T @ hessian @ back
            matrices[role] = _rounded(np.asarray(matrix), hessian, planes_of(role))
        matrices["rows"] = self._rounded_rows
        return DraftHead.trained(self._tokens, vectors, matrices, self._head_size)

    def _windows(self, chosen: Any) -> _Window:
        tokens, states, best, logits = Dataset._make(x[chosen] for x in self._dataset)
        which = np.searchsorted(self._distinct, tokens)
        states = states[..., -1 - self._sizes.taps :, :]
        return _Window(states, which, self._row_of[tokens], self._row_of[best], logits)

    def _take_step(self, progress: Progress, fixed: _Fixed, batch: _Window, seeds: Array) -> Any:
        """A window at a time, whose logits stay in the processor's cache."""

        def add(total: Arrays, own: tuple) -> tuple[Arrays, None]:
            slopes = jax.grad(self._loss)(progress.weights, fixed, *own)
            return jax.tree.map(jnp.add, total, slopes), None

        slopes = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, progress.weights), (batch, seeds))
        updates, optimiser = self._optimiser.update(slopes[0], progress.optimiser, progress.weights)
        weights: Any = optax.apply_updates(progress.weights, updates)
        return Progress(weights, optimiser)

    def _levels(
        self, network: Network, fixed: _Fixed, window: _Window, seed: Array = None
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Each level's places, which of them count, its output and the log of its odds' sum."""
        states, length = _white(fixed, window), len(window.said)
        if seed is not None:
            tapped = jax.random.uniform(jax.random.key(seed)) > _UNTAPPED
            states = [x * tapped for x in states[:-1]] + states[-1:]
        embedded = fixed.embedded[window.which]
        context, roots = network.read(states, embedded), jnp.arange(self._first, length - 1)
        start, nearness, count = context.fused[self._first : -1], jnp.zeros(len(roots)), len(roots)
        for depth in range(len(_LEVEL_SHARES)):
            places = jnp.minimum(roots + depth + 1, length - 1)
            seen = np.arange(length) <= roots[:, None]
            kept = 1 if seed is None else fixed.kept[(seed + depth * length + roots) % (8 * length)]
            state, output = network.level(start, embedded[places], context, seen, kept)
            total = _log_sum(output, fixed.rows)
            yield places, roots + depth + 1 < length, output, total
            if depth + 1 < len(_LEVEL_SHARES):
                said = window.said[jnp.minimum(places + 1, length - 1)]
                liked = jnp.where(said >= 0, (output * fixed.rows[said]).sum(axis=1) - total, -99)
                share = max(round(_LEVEL_SHARES[depth + 1] * count), 1)
                nearness, going = jax.lax.top_k(jax.lax.stop_gradient(nearness + liked), share)
                roots, start = roots[going], network.multiply("recur", state[going])

    def _loss(self, weights: Arrays, fixed: _Fixed, window: _Window, seed: Array) -> Array:
        chances = _chances(window.logits.astype(np.float32)) * (window.best >= 0)
        liked, mass = jnp.einsum("pk,pkr->pr", chances, fixed.rows[window.best]), chances.sum(1)
        wanted, loss = product(_white(fixed, window)[-1], fixed.to_output), 0
        network = _Learner(weights, self._head_size)
        for places, counts, output, total in self._levels(network, fixed, window, seed):
            surprise = mass[places] * total - (output * liked[places]).sum(axis=1)
            astray = jnp.square(output - wanted[places]).sum(axis=1)
            loss += counts @ (surprise + _STATE_WEIGHT / 2 * astray)
        return loss


def _chances(logits: Array) -> Array:
    return softmax(logits / _TEACHER_TEMPERATURE)


def _white(fixed: _Fixed, window: _Window) -> list[Array]:
    states = jnp.asarray(np.arange(256, dtype=np.uint8).view(STATE), np.float32)[window.states]
    return [product(states[:, index], x) for index, x in enumerate(fixed.whiten)]


@jax.custom_vjp
def _log_sum(output: Array, rows: Array) -> Array:
    return _log_sum_and_slope(output, rows)[0]


def _log_sum_and_slope(output: Array, rows: Array) -> tuple[Array, Array]:
    """The slope is made at once, so that the logits need not be kept."""
    logits = product(output, rows)
    odds = jnp.exp(logits - (peak := logits.max(axis=1, keepdims=True)))
    total = odds.sum(axis=1, keepdims=True)
    return (jnp.log(total) + peak)[:, 0], product(odds, transposed(rows)) / total


_log_sum.defvjp(_log_sum_and_slope, lambda slope, x: (slope * x[:, None], None))


def _narrowed(head: Floats, importance: NDArray, rank: int) -> tuple[Floats, Floats]:
    """Rows of this rank, and what makes their input of a white state, with a mean square of 1."""
    shares = (importance / importance.sum()).astype(np.float32)
    head = head - shares @ head  # softmax ignores what all rows have in common
    values, axes = (x[..., ::-1][..., :rank] for x in np.linalg.eigh(head.T * shares @ head))
    # Rows and inputs take equal parts of an axis's size, so neither is rounded coarsely.
    parts = np.maximum(values, 1e-6 * values[0] + 1e-20) ** 0.25
    parts /= np.sqrt(np.square(parts).mean())
    return head @ axes / parts, axes * parts


def _rounded(weights: Floats, hessian: Floats, planes: int) -> Rounded:
    turned = rotate(rotate(hessian, inverse=False).T.copy(), inverse=False)
    matrix = Matrix(shape=weights.shape, rows=lambda start, stop: weights[start:stop])
    return Feedback(turned).round(matrix, planes)
