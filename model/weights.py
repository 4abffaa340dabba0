"""A language model as checkpoint readers describe it and as the compiler consumes it.

Weights stay in their files until they are asked for, so a model larger than memory can be
compiled a matrix at a time.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..spec.numbers import Floats
from .architecture import Architecture, is_expert


@dataclass(frozen=True)
class Ternary:
    """An exactly ternary matrix: weight[r, c] = trits[r, c] * scales[r, c // group width]."""

    trits: NDArray[np.int8]  # [rows, columns]
    scales: Floats  # [rows, groups], for equally wide groups of columns


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """A [rows, columns] matrix that maps `columns` inputs to `rows` outputs."""

    shape: tuple[int, int]
    # The real weights of rows start..stop, whichever way they are stored.
    rows: Callable[[int, int], Floats]
    # Present when the matrix is exactly ternary.
    ternary: Callable[[], Ternary] | None = None
    # With these, it is ternary only for an input that has met them and then a Hadamard transform.
    signs: Floats | None = field(default=None, compare=False)

    def take(self, rows: ArrayLike) -> Floats:
        """These rows, in any shape. Neighbours are read together, as a read is slow to start."""
        wanted, places = np.unique(rows, return_inverse=True)
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted >> 6)) + 1)
        return np.vstack([self.rows(int(x[0]), int(x[-1]) + 1)[x - x[0]] for x in runs])[places]

    def row_blocks(self, weights: int = 1 << 20) -> Iterator[Floats]:
        """All rows in order, about `weights` numbers at a time."""
        height, width = self.shape
        step = max(1, weights // width)
        for start in range(0, height, step):
            yield self.rows(start, min(start + step, height))


@dataclass(frozen=True, kw_only=True)
class Layer:
    """model/layer.py says what it computes. A step whose weights are None is left out."""

    q: Matrix | None = None
    k: Matrix | None = None
    v: Matrix | None = None
    mix_gate: Matrix | None = None  # multiplies `mix` before a convolution that is the whole mixer
    # A convolution's input. For a recurrence: the values, and then each query beside its key.
    mix: Matrix | None = None
    g: Matrix | None = None  # gates the mixer's output
    step: Matrix | None = None  # a recurrent head's, before its softplus
    strength: Matrix | None = None  # of the delta rule, before its sigmoid
    o: Matrix
    gate: Matrix | None = None
    up: Matrix | None = None
    down: Matrix | None = None
    router: Matrix | None = None
    experts: Mapping[str, Matrix] = field(default_factory=dict)  # by role
    router_bias: Floats | None = None
    q_bias: Floats | None = None
    k_bias: Floats | None = None
    v_bias: Floats | None = None
    attention_norm: Floats | None = None  # of the mixer's input, whichever it is
    ffn_norm: Floats | None = None
    attention_post_norm: Floats | None = None  # of its output, before that joins the residual
    ffn_post_norm: Floats | None = None
    q_norm: Floats | None = None  # before RoPE; as long as one head, or as all of them
    k_norm: Floats | None = None
    attention_sub_norm: Floats | None = None  # across all heads, before `o`
    ffn_sub_norm: Floats | None = None  # after gating, before `down`
    key_centre: Floats | None = None  # the keys' mean after RoPE, if calibration measured it
    taps: Floats | None = None  # channel by channel, the newest input's first
    taps_bias: Floats | None = None
    step_bias: Floats | None = None
    rates: Floats | None = None  # a state decays by exp(-rate x step)
    skip: Floats | None = None  # Mamba's D: the share of a head's values that joins its output
    state_norm: Floats | None = None

    @classmethod
    def of(cls, parts: Mapping[str, Any]) -> Self:
        return cls(o=parts["o"]).with_parts(parts)

    @property
    def parts(self) -> dict[str, Any]:
        """Its matrices and vectors by role, with the experts'."""
        own = {name: x for name, x in vars(self).items() if x is not None and name != "experts"}
        return {**own, **self.experts}

    @property
    def projections(self) -> dict[str, Matrix]:
        return {name: x for name, x in self.parts.items() if isinstance(x, Matrix)}

    def with_parts(self, parts: Mapping[str, Any]) -> Self:
        experts = {role: x for role, x in parts.items() if is_expert(role)}
        own = {role: x for role, x in parts.items() if role not in experts}
        return replace(self, **own, experts={**self.experts, **experts})


@dataclass(frozen=True, kw_only=True)
class MultiTokenLayer:
    """It guesses the token after the next, and plays no part in the model's own logits."""

    embedding_norm: Floats  # of the next token's
    state_norm: Floats  # of the model's hidden state, after its final norm
    join: Matrix  # [hidden, 2 x hidden]: takes those two, in that order
    layer: Layer  # like the model's attention layers, with a KV cache of its own
    final_norm: Floats  # before the model's head


@dataclass(frozen=True)
class CoarseHead:
    """`rows` times `basis` is roughly the head, in about 1.25 trits a weight."""

    basis: Matrix  # [columns, hidden]
    rows: Matrix  # [vocab, columns], ternary


@dataclass(frozen=True, kw_only=True)
class TextFormat:
    """What turns text into token ids and back. It is stored in images as it stands."""

    tokenizer_json: str | None = None
    chat_template: str | None = None
    # The names a chat template may use, such as bos_token, and their text.
    special_tokens: tuple[tuple[str, str], ...] = ()
    stop_ids: tuple[int, ...] = ()
    # Special tokens in a text are spelled out like any other words.
    split_special_tokens: bool = False
    # What its authors recommend: do_sample, temperature, top_k, top_p, min_p, repetition_penalty.
    sampling: tuple[tuple[str, bool | int | float], ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    name: str
    architecture: Architecture
    embedding: Matrix  # [vocab, hidden]
    layers: tuple[Layer, ...]
    final_norm: Floats
    head: Matrix  # [vocab, hidden]; the same object as `embedding` when they are equal
    text: TextFormat
    # Things the user should hear about how the checkpoint was read.
    notices: tuple[str, ...] = ()
    coarse_head: CoarseHead | None = None  # with one, the head is compiled in two stages
    multi_token: MultiTokenLayer | None = None
    source: str | None = None  # the name that it was opened by; None for the demo model
    adapter: str | None = None  # the name of one that was merged into it
    random: bool = False  # its weights only stand in, to give a shape its size and speed
