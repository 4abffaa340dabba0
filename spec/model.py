"""A language model as checkpoint readers describe it and as the compiler consumes it.

Weights stay in their files until they are asked for, so a model larger than memory can be
compiled a matrix at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The shape and arithmetic of a decoder-only transformer, without its weights."""

    family: str
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocab: int
    context: int
    norm_eps: float
    activation: str = "silu"  # one of `ACTIVATIONS`
    # Radians per position, with any RoPE scaling applied. Element i turns with i + head_size / 2.
    rope_frequencies: tuple[float, ...]
    # The model was trained with int8 inputs to its projections, so a faithful float run has them.
    int8_activations: bool = False
    # Where a layer has norms; `norm_sizes` names them.
    pre_norms: bool = True
    post_norms: bool = False
    sub_norms: bool = False
    qk_norms: bool = False
    wide_qk_norms: bool = False  # each is over all heads at once
    qkv_bias: bool = False
    # Every projection is exactly ternary. This says nothing of the embedding and the head.
    ternary: bool = False
    tied_head: bool = False
    # For each layer, how many positions a query sees, its own included; 0 for all. Empty if no
    # layer has a sliding window.
    windows: tuple[int, ...] = ()
    # The layers whose RoPE has the other frequencies. With zeros, they have no RoPE.
    other_rope_layers: tuple[int, ...] = ()
    other_rope_frequencies: tuple[float, ...] = ()
    # For a shape without weights: the head is ternary too, and every matrix has a scale for each
    # so many columns. A checkpoint's matrices speak for themselves.
    scale_columns: int = 0

    @property
    def coarse_columns(self) -> int:
        """Of a coarse head. No vector is longer than one that the model has anyway."""
        wanted = self.hidden * 5 // 4 if self.hidden <= 2048 else self.hidden * 9 // 8
        return min(max(wanted // 40, 1) * 40, max(self.hidden, self.ffn), 3 * self.hidden)

    def window(self, layer: int) -> int:
        return self.windows[layer] if self.windows else 0

    def frequencies(self, layer: int) -> tuple[float, ...]:
        other = layer in self.other_rope_layers
        return self.other_rope_frequencies if other else self.rope_frequencies

    @property
    def norm_sizes(self) -> dict[str, int]:
        """The gains that a layer has, by their names in `Layer`."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        sizes = {}
        if self.pre_norms:
            sizes |= {"attention_norm": self.hidden, "ffn_norm": self.hidden}
        if self.post_norms:
            sizes |= {"attention_post_norm": self.hidden, "ffn_post_norm": self.hidden}
        if self.sub_norms:
            sizes |= {"attention_sub_norm": queries, "ffn_sub_norm": self.ffn}
        if self.qk_norms:
            sizes |= dict.fromkeys(("q_norm", "k_norm"), self.head_size)
            if self.wide_qk_norms:
                sizes |= {"q_norm": queries, "k_norm": keys}
        return sizes

    @property
    def projection_shapes(self) -> dict[str, tuple[int, int]]:
        """[rows, columns] of a layer's matrices, by their names in `Layer`."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "q": (queries, self.hidden),
            "k": (keys, self.hidden),
            "v": (keys, self.hidden),
            "o": (self.hidden, queries),
            "gate": (self.ffn, self.hidden),
            "up": (self.ffn, self.hidden),
            "down": (self.hidden, self.ffn),
        }


def rope_frequencies(head_size: int, theta: float) -> tuple[float, ...]:
    """RoPE's radians per position, before any scaling."""
    return tuple(theta ** (-index / head_size) for index in range(0, head_size, 2))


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

    def row_blocks(self, weights: int = 1 << 20) -> Iterator[Floats]:
        """All rows in order, about `weights` numbers at a time."""
        height, width = self.shape
        step = max(1, weights // width)
        for start in range(0, height, step):
            yield self.rows(start, min(start + step, height))


@dataclass(frozen=True, kw_only=True)
class Layer:
    """spec/float_layer.py says what it computes. A step whose weights are None is left out."""

    q: Matrix
    k: Matrix
    v: Matrix
    o: Matrix
    gate: Matrix
    up: Matrix
    down: Matrix
    q_bias: Floats | None = None
    k_bias: Floats | None = None
    v_bias: Floats | None = None
    attention_norm: Floats | None = None  # of each block's input
    ffn_norm: Floats | None = None
    attention_post_norm: Floats | None = None  # of its output, before that joins the residual
    ffn_post_norm: Floats | None = None
    q_norm: Floats | None = None  # before RoPE; as long as one head, or as all of them
    k_norm: Floats | None = None
    attention_sub_norm: Floats | None = None  # across all heads, before `o`
    ffn_sub_norm: Floats | None = None  # after gating, before `down`
    key_centre: Floats | None = None  # the keys' mean after RoPE, if calibration measured it

    @property
    def projections(self) -> dict[str, Matrix]:
        names = ("q", "k", "v", "o", "gate", "up", "down")
        return {name: getattr(self, name) for name in names}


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
