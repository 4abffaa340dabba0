"""The shape and arithmetic of a model, without its weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# Attention, LFM2's gated convolution, Gated DeltaNet and Mamba-2.
MIXERS = ("attention", "conv", "delta", "mamba")
# The small matrices behind a recurrence's decay and strength, whose errors add up over time.
GATE_ROLES = ("step", "strength")
# They, and a router, whose error changes which experts run, keep all the precision there is.
PRECISE_ROLES = (*GATE_ROLES, "router")
FFN_ROLES = ("gate", "up", "down")
L2_EPSILON = 1e-6  # under the root, where DeltaNet brings queries and keys to unit length


class Block(NamedTuple):
    """One layer: a mixer, and then an FFN if it has one. Its tensors are named as in `Layer`."""

    mixer: str
    projections: dict[str, tuple[int, int]]  # [rows, columns]
    norms: dict[str, int]
    vectors: dict[str, int]  # of a convolution, a recurrence or a router


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """FFNs of which a router chooses a few for each token. Their roles are such as "gate.3"."""

    experts: int
    chosen: int
    ffn: int  # of each
    layers: tuple[int, ...]  # the others have a plain FFN
    shared_ffn: int = 0  # of a plain FFN that every token meets beside its experts
    sigmoid: bool = False  # of each score is its weight; otherwise a softmax of them all
    normalised: bool = True  # the chosen weights add up to 1
    scale: float = 1.0  # multiplies them
    biased: bool = False  # a bias joins each weight, only to choose by

    def read_share(self, nodes: int) -> float:
        """Of the experts, those that a pass reads if its nodes choose independently."""
        return 1 - (1 - self.chosen / self.experts) ** nodes


def expert_role(role: str, expert: int) -> str:
    return f"{role}.{expert}"


def is_expert(role: str) -> bool:
    kind, _, number = role.partition(".")
    return kind in FFN_ROLES and bool(number)


def plain_role(role: str) -> str:
    return role.partition(".")[0] if is_expert(role) else role


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The shape and arithmetic of a decoder-only model, without its weights.

    Without an FFN `ffn` is 0, and without attention so are the sizes of its heads.
    """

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
    # Where a layer has norms; `blocks` names them.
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
    # One of `MIXERS` for each layer. Empty if all are attention.
    mixers: tuple[str, ...] = ()
    attention_gate: str = ""  # a sigmoid for each "element" or each "head" of attention's output
    taps: int = 0  # of each convolution
    conv_bias: bool = False
    # Of a recurrent layer. Each value head has a state, and consecutive ones share a key.
    key_heads: int = 0
    value_heads: int = 0
    key_size: int = 0
    value_size: int = 0
    hadamard: int = 0  # points of the signed transform that its ternary matrices were made for
    mixture: Mixture | None = None  # if it is in every layer, `ffn` is its experts'
    # Of block diffusion: the tokens that see one another, and the one that stands for the unknown.
    block_size: int = 0
    mask_token: int = 0

    @property
    def ffn_sizes(self) -> list[int]:
        return [self.ffn, *((self.mixture.ffn, self.mixture.shared_ffn) if self.mixture else ())]

    @property
    def coarse_columns(self) -> int:
        """Of a coarse head. No vector is longer than one that the model has anyway."""
        wanted = self.hidden * 5 // 4 if self.hidden <= 2048 else self.hidden * 9 // 8
        return min(
            max(wanted // 40, 1) * 40, max(self.hidden, self.ffn, self.state_width), 3 * self.hidden
        )

    def window(self, layer: int) -> int:
        return self.windows[layer] if self.windows else 0

    def frequencies(self, layer: int) -> tuple[float, ...]:
        other = layer in self.other_rope_layers
        return self.other_rope_frequencies if other else self.rope_frequencies

    @property
    def query_group(self) -> int:
        return self.heads // max(self.kv_heads, 1)

    @property
    def state_width(self) -> int:
        """Of a recurrent layer's values."""
        return self.value_heads * self.value_size

    @cached_property
    def attention_layers(self) -> tuple[int, ...]:
        return tuple(n for n, block in enumerate(self.blocks) if block.mixer == "attention")

    @property
    def cached_heads(self) -> int:
        return len(self.attention_layers) * self.kv_heads

    @property
    def is_recurrent(self) -> bool:
        return bool({"delta", "mamba"} & set(self.mixers))

    @property
    def has_state(self) -> bool:
        return len(self.attention_layers) < self.layers

    @property
    def layer_weights(self) -> int:
        return sum(rows * columns for x in self.blocks for rows, columns in x.projections.values())

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        mixers = self.mixers or ("attention",) * self.layers
        mixture = self.mixture
        kinds = [(x, bool(mixture and n in mixture.layers)) for n, x in enumerate(mixers)]
        blocks = {kind: self._block(*kind) for kind in set(kinds)}
        return tuple(blocks[kind] for kind in kinds)

    def _block(self, mixer: str, routed: bool) -> Block:
        hidden = self.hidden
        rows, width, norms, vectors = (
            self._attention() if mixer == "attention" else self._stateful(mixer)
        )
        projections = {role: (count, hidden) for role, count in rows.items()} | {
            "o": (hidden, width)
        }
        if routed and (mixture := self.mixture):
            projections |= self._ffn(mixture.shared_ffn) | {"router": (mixture.experts, hidden)}
            for expert in range(mixture.experts):
                projections |= {
                    expert_role(x, expert): y for x, y in self._ffn(mixture.ffn).items()
                }
            vectors |= {"router_bias": mixture.experts} if mixture.biased else {}
        else:
            projections |= self._ffn(self.ffn)
        outer = {}
        for part in ("attention", "ffn")[: 1 + bool(self.ffn)]:
            outer |= {f"{part}_norm": hidden} if self.pre_norms else {}
            outer |= {f"{part}_post_norm": hidden} if self.post_norms else {}
        outer |= {"ffn_sub_norm": self.ffn} if self.sub_norms and self.ffn else {}
        return Block(mixer, projections, outer | norms, vectors)

    def _ffn(self, size: int) -> dict[str, tuple[int, int]]:
        inward, outward = (size, self.hidden), (self.hidden, size)
        return dict(zip(FFN_ROLES, (inward, inward, outward), strict=True)) if size else {}

    def _attention(self) -> tuple[dict, int, dict, dict]:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        rows = {"q": queries, "k": keys, "v": keys}
        if self.attention_gate:
            rows["g"] = queries if self.attention_gate == "element" else self.heads
        norms = {"attention_sub_norm": queries} if self.sub_norms else {}
        if self.qk_norms:
            sizes = (queries, keys) if self.wide_qk_norms else (self.head_size,) * 2
            norms |= {"q_norm": sizes[0], "k_norm": sizes[1]}
        return rows, queries, norms, {}

    def _stateful(self, mixer: str) -> tuple[dict, int, dict, dict]:
        if mixer == "conv":
            rows = dict.fromkeys(("mix_gate", "mix", "g"), self.hidden)
            return rows, self.hidden, {}, {"taps": self.hidden * self.taps}
        width, heads = self.state_width, self.value_heads
        channels = width + 2 * self.key_heads * self.key_size
        rows = {"mix": channels, "g": width, "step": heads}
        vectors = {"taps": channels * self.taps, "step_bias": heads, "rates": heads}
        vectors |= {"taps_bias": channels} if self.conv_bias else {}
        if mixer == "delta":
            return rows | {"strength": heads}, width, {}, vectors | {"state_norm": self.value_size}
        return rows, width, {}, vectors | {"state_norm": width, "skip": heads}


def rope_frequencies(head_size: int, theta: float) -> tuple[float, ...]:
    """RoPE's radians per position, before any scaling."""
    return tuple(theta ** (-index / head_size) for index in range(0, head_size, 2))
