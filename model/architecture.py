"""The shape and arithmetic of a model, without its weights."""

from dataclasses import dataclass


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
