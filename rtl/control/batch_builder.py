"""Checks the trees of a pass, and gives each node its position, cache slot and attention mask.

Twin of `place_nodes` in spec/passes.py.
"""

from amaranth import Array, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import SEGMENT, Config
from ...spec.passes import Node
from ..lib import records
from ..lib.pipeline import registered

# Wide enough that a position past the limit shows, and does not wrap.
_POSITION_BITS = records.layout_of(Node)["position"].width + 1
_ROW_BITS = exact_log2(SEGMENT)


class BatchBuilder(wiring.Component):
    """Starts when it leaves reset, and ends with `placed` or `malformed` high."""

    nodes: data.View
    count: Signal
    batch: data.View
    placed: Signal
    malformed: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "nodes": In(records.given_nodes(config)),
                "count": In(8),
                "batch": Out(records.batch(config)),
                "placed": Out(1),
                "malformed": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._place(m, self._hold_batch(m))
        return m

    def _hold_batch(self, m: Module) -> dict[str, list[Signal]]:
        """Copy what the request gives. Returns registers, node by node, for the other fields."""
        batch = self.batch
        found = {
            name: [
                Signal.like(node[name], name=f"{name}_{k}", reset_less=True)
                for k, node in enumerate(batch.nodes)
            ]
            for name in ("position", "slot", "start", "path", "cache", "history")
        }
        _, last_turn = records.lane_and_turn(self._config, self.count - 1)
        m.d.comb += batch.count.eq(self.count)
        m.d.comb += batch.last_turn.eq(registered(m, "last_turn", last_turn))
        for k, (given, node) in enumerate(
            zip(records.elements(self.nodes), batch.nodes, strict=True)
        ):
            m.d.comb += [
                node[name].eq(given[name]) for name, _ in node.shape() if name not in found
            ]
            m.d.comb += [node[name].eq(values[k]) for name, values in found.items()]
            for name in ("cache", "history"):
                inherited = found[name][max(k - 1, 0)]
                m.d.sync += found[name][k].eq(Mux(given.root, given[name], inherited))
        return found

    def _place(self, m: Module, found: dict[str, list[Signal]]) -> None:
        """Three cycles a node: select it, place it after its parent, and check where it fell."""
        config = self._config
        index, root = Signal(range(config.tokens + 1)), Signal(range(config.tokens))
        nodes = records.elements(self.nodes)
        is_root, parent, joined, root_position = (
            registered(m, name, Array(node[name] for node in nodes)[index].as_unsigned())
            for name in ("root", "parent", "joined", "position")
        )
        position, slot = Signal(_POSITION_BITS), Signal(_POSITION_BITS)
        start, path = Signal.like(found["start"][0]), Signal(config.tokens)
        misjoined = joined
        if config.block_attention:
            misjoined &= (parent[: len(index)] + 1 != index) | slot[:_ROW_BITS].all()
        with m.FSM() as fsm:
            with m.State("select"):
                with m.If((self.count == 0) | (self.count > config.tokens)):
                    m.next = "malformed"
                with m.Elif(index == self.count):
                    m.next = "placed"
                with m.Else():
                    m.next = "place"
            with m.State("place"):
                m.next = "check"
                with m.If(is_root):
                    m.d.sync += [x.eq(root_position) for x in (position, slot, start)]
                    m.d.sync += [root.eq(index), path.eq(1)]
                with m.Elif((parent < root) | (parent >= index) | misjoined):
                    m.next = "malformed"
                with m.Else():
                    own = 1 << (index - root)[: len(root)]
                    m.d.sync += [
                        position.eq(Array(found["position"])[parent[: len(root)]] + 1),
                        path.eq(Array(found["path"])[parent[: len(root)]] | own),
                        slot.eq(slot + 1),
                    ]
            with m.State("check"):
                for name, value in (
                    ("position", position),
                    ("slot", slot),
                    ("start", start),
                    ("path", path),
                ):
                    m.d.sync += Array(found[name])[index].eq(value)
                m.d.sync += index.eq(index + 1)
                straddles = slot[_ROW_BITS:] != position[_ROW_BITS:]
                with m.If((slot >= config.max_context) | straddles):
                    m.next = "malformed"
                with m.Else():
                    m.next = "select"
            with m.State("placed"):
                pass
            with m.State("malformed"):
                pass
        m.d.sync += [
            self.placed.eq(fsm.ongoing("placed")),
            self.malformed.eq(fsm.ongoing("malformed")),
        ]
