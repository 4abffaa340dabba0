"""Amaranth layouts for the records of `spec`, and the payloads that pass between units."""

from amaranth import Array, Cat, Module, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ...spec import isa
from ...spec.config import Config
from ...spec.isa import INSTRUCTIONS, OPCODE_BITS, Instruction, Opcode
from ...spec.passes import Node
from ...spec.record import Record
from ...spec.sampling import HISTORIES, MASK_BITS, Sampler
from ...spec.state import StateBuffers
from .arithmetic import FLOAT
from .layouts import INTERNAL, Explained, struct

# Enough for the largest vocabulary, and so for every other vector.
INDEX_BITS = 18
# How many blocks of columns, or heads, a unit has been given of the QUANTISE that it is chained to.
SUPPLY = 16
ALL_SUPPLIED = 2**SUPPLY - 1
MATMULS = Opcode.MATMUL, Opcode.HEAD, Opcode.SCORE, Opcode.REFINE, Opcode.PROPOSE
VERIFIED = Opcode.HEAD, Opcode.REFINE, Opcode.PROPOSE


def layout_of(kind: type[Record], width: int | None = None) -> data.Layout:
    members: dict[int | str, data.Field] = {
        item.name: data.Field(item.width, item.offset) for item in kind.layout()
    }
    meanings = {item.name: item.doc for item in kind.layout()}
    return Explained(width or 32 * kind.word_count(), members, meanings)


def given_nodes(config: Config) -> data.ArrayLayout:
    """As the host writes them, with the fields that this core reads."""
    unread = {"foreseen": not config.foresight, "mask": not config.logit_processing}
    fields = {x: y for x, y in layout_of(Node) if not unread.get(str(x))}
    meanings = {item.name: item.doc for item in Node.layout()}
    return data.ArrayLayout(Explained(32 * Node.word_count(), fields, meanings), config.tokens)


def elements(array: data.View) -> list:
    """Of a view of an array, which Amaranth's type stubs do not know to be iterable."""
    return [array[index] for index in range(len(array))]


INSTRUCTION_BITS = 32 * max(kind.word_count() for kind in INSTRUCTIONS.values())


def opcode(instruction: Value) -> Value:
    return instruction[:OPCODE_BITS]


def is_one_of(instruction: Value, *codes: Opcode) -> Value:
    return opcode(instruction).matches(*map(int, codes))


def fields_of(instruction: Value, kind: type[Instruction]) -> data.View:
    """An instruction's bits, seen as that kind of instruction."""
    return data.View(layout_of(kind, INSTRUCTION_BITS), instruction)


def going_wide(instruction: Value, config: Config) -> Value:
    """Whether it takes `vector_width` elements and constants a cycle."""
    verdicts = []
    for code, kind in INSTRUCTIONS.items():
        rules = isa.going_wide(kind, fields_of(instruction, kind), config)
        verdicts.append(Cat(opcode(instruction) == code, *map(Value.cast, rules)).all())
    return Cat(verdicts).any()


def batch(config: Config) -> data.Layout:
    """The nodes of a pass once placed (see spec/passes.py). It holds still during the pass."""
    place = range(config.max_context)
    node = struct(
        token=(INDEX_BITS, "token id"),
        root=(1, "the first node of a sequence"),
        forced=(1, "a prompt token: accepted whenever its parent is"),
        parent=(range(config.tokens), "unless a root: the parent's index in the pass"),
        seed=(32, "keys the noise of the token sampled after this node"),
        position=(place, "in its sequence: one more than its parent's"),
        slot=(place, "its row of the cache: `start`, plus the nodes between its root and it"),
        start=(place, "its root's position"),
        path=(config.tokens, "bit k: it sees the k-th node from its root; itself or an ancestor"),
        cache=(32, "address of its sequence's KV cache"),
        history=(range(HISTORIES), "the bit of `histories` that has its sequence's tokens"),
        **({"foreseen": (1, "`seed` is the next token")} if config.foresight else {}),
        **({"joined": (1, "it is of its parent's block")} if config.block_attention else {}),
        **({"mask": (MASK_BITS, "which mask it obeys")} if config.logit_processing else {}),
    )
    return struct(
        count=(range(config.tokens + 1), "nodes in the pass"),
        last_turn=(range(config.token_groups), "(count - 1) // vector_lanes"),
        nodes=(data.ArrayLayout(node, config.tokens), "parents come before their children"),
    )


def states(config: Config) -> data.ArrayLayout:
    """For each sequence of the pass."""
    return data.ArrayLayout(layout_of(StateBuffers), config.tokens)


def samplers(config: Config) -> data.ArrayLayout:
    """For each node of the pass."""
    return data.ArrayLayout(layout_of(Sampler), config.tokens)


def node_at(m: Module, nodes: data.View, index: Value) -> data.View:
    """One node of a batch, a cycle later."""
    every = [node.as_value() for node in elements(nodes.nodes)]
    chosen = Signal(len(every[0]), name="node", reset_less=True)
    m.d.sync += chosen.eq(Array(every)[index[: (len(every) - 1).bit_length()]])
    return data.View(nodes.nodes[0].shape(), chosen)


def supply(chained: bool) -> dict[str, wiring.Member]:
    """A `chained` unit may get a command while its input still arrives, and is told how much
    has.
    """
    return {"supplied": In(SUPPLY)} if chained else {}


def _turn(config: Config) -> tuple[range, str]:
    return range(config.token_groups), "lane i serves node turn x vector_lanes + i"


def lane_and_turn(config: Config, node: Value) -> tuple[Value, Value]:
    """The lane and the turn that serve a node."""
    lane_bits = exact_log2(config.vector_lanes)
    return node[:lane_bits], node[lane_bits:]


def products(config: Config, width: int = 1) -> data.ArrayLayout:
    """So many matrix rows, each times every token's vector."""
    return data.ArrayLayout(signed(config.accumulator_bits), width * config.tokens)


def activations(config: Config, width: int = 1) -> data.Layout:
    """So many int8 elements for each lane's token. They come in order, turn by turn."""
    meaning = "the element of lane i's node" + ", for each of several in turn" * (width > 1)
    return struct(
        values=(data.ArrayLayout(signed(8), width * config.vector_lanes), meaning),
        scales=(
            data.ArrayLayout(FLOAT, config.vector_lanes),
            "a float, the same for a whole block: the element stands for `values[i]` times this",
        ),
        turn=_turn(config),
        first=(1, "the first element of this turn"),
        block_end=(1, "the last element of a block: of a head, or of a whole vector"),
        group_end=(1, INTERNAL),  # the engine pads what follows to the next group
    )


def quantised(config: Config) -> stream.Signature:
    """As the vector unit gives them."""
    return stream.Signature(activations(config, config.vector_width))


def logits(config: Config) -> data.Layout:
    """One logit for each lane's token. Token ids ascend, and each takes all its turns at once."""
    return struct(
        values=(data.ArrayLayout(FLOAT, config.vector_lanes), "a float: lane i's node's logit"),
        turn=_turn(config),
        index=(INDEX_BITS, "the token id that they are for"),
    )


def bars(config: Config) -> data.StructLayout:
    """For each node, the key that a logit must pass to enter its list; and whether the lists
    `suffice` for this pass."""
    return data.StructLayout({"keys": data.ArrayLayout(FLOAT, config.tokens), "suffice": 1})


def expert_weights(config: Config) -> data.ArrayLayout:
    """Each node's, for the last EXPERT."""
    return data.ArrayLayout(FLOAT, config.tokens)


def attended(config: Config) -> data.Layout:
    """One element of the attention output of `merge_lanes` nodes, and its scratchpad address."""
    lanes = config.merge_lanes
    fields = {
        "value": (FLOAT, "a float of attention's output"),
        "node": (range(config.tokens), "the node that it belongs to"),
        "address": (range(config.scratch_words), "its place in a node's share of the scratchpad"),
    }
    if lanes > 1:
        fields["value"] = data.ArrayLayout(FLOAT, lanes), "a float of the output of `node` + i"
        fields["node"] = range(config.tokens), f"the first of the nodes; a multiple of {lanes}"
        fields["mask"] = lanes, "bit i: `value[i]` is valid"
    return struct(**fields)


def trace(config: Config) -> data.Layout:
    """Results as they are made, for comparison with golden/machine.py's `Step.results`.

    Each token's elements appear in order, `vector_width` sets of lanes at once. Lanes beyond the
    pass's nodes show junk.
    """
    lanes = config.vector_width * config.vector_lanes
    return struct(
        words=(
            data.ArrayLayout(32, lanes),
            "lane i's result as a float32, or an int8 in the low byte of its scale",
        ),
        lanes=(lanes, "bit i: `words[i]` is valid"),
        turn=_turn(config),
    )


ENGINE_WAITS = struct(
    tables=(1, "the next block's lookup tables are not yet filled"),
    weights=(1, "no beat is offered"),
    output=(1, "its products are not being taken"),
)


def command(kind: type[Instruction] | None = None) -> stream.Signature:
    """An instruction for a unit. It holds still while it runs, and `ready` marks its end."""
    return stream.Signature(layout_of(kind, INSTRUCTION_BITS) if kind else INSTRUCTION_BITS)
