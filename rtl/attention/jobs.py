"""The second stage of ATTEND: dealing the queries that see a block into jobs."""

from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import SEGMENT, Config
from ...spec.isa import Attend
from ..lib import records
from ..lib.pipeline import Stage, registered, shared
from .blocks import ends_walk, first_visible
from .geometry import ROW_BITS, geometry
from .pages import PAGE_BITS
from .records import block, key_job, page_job, query_job, value_job


def job(config: Config) -> data.StructLayout:
    """A part for each stage that follows."""
    parts = {"queries": query_job(config), "keys": key_job(config), "values": value_job(config)}
    return data.StructLayout(parts | ({"pages": page_job(config)} if config.value_pages else {}))


class _View(NamedTuple):
    """What a node sees of the block, `latency` cycles after it is named."""

    any_row: Value
    first_segment: Value
    last_segment: Value
    own_segment: Value
    hidden: Value
    path: Value
    latency: int


class _Query(NamedTuple):
    node: Signal
    member: Signal
    offset: Signal
    address: Signal  # in the head buffer


class JobDealer(wiring.Component):
    """Takes a block's queries head by head, and within a head node by node.

    So a job is the nodes of a tree, the tokens of a prompt, the heads of a group, or a mix.
    """

    op: data.View
    geometry: data.View
    batch: data.View
    blocks: stream.Interface
    jobs: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "op": In(records.layout_of(Attend, records.INSTRUCTION_BITS)),
                "geometry": In(geometry(config)),
                "batch": In(records.batch(config)),
                "blocks": In(stream.Signature(block(config))),
                "jobs": Out(stream.Signature(job(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, op, shape, given = self._config, self.op, self.geometry, self.blocks.payload
        merge = self.jobs.payload["values"].merge
        query = _Query(
            Signal(range(config.tokens), name="node"),
            Signal(range(config.max_query_group), name="member"),
            Signal(range(config.merge_words), name="offset"),
            Signal(range(config.head_words), name="address"),
        )
        group_address = Signal.like(query.address)
        view, seated, release = self._look(m, query.node), Signal(), Signal()
        full = self._seat(m, query, view, seated, release)
        wait = Signal(range(view.latency + 1))

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [query.node.eq(given.root), query.member.eq(0), query.offset.eq(0)]
                m.d.sync += [query.address.eq(group_address), release.eq(0), wait.eq(1)]
                with m.If(self.blocks.valid):
                    m.next = "look"
                    with m.If(given.first_head):
                        m.d.sync += [query.address.eq(0), merge.destination.eq(op.destination)]
            with m.State("look"):
                m.d.sync += wait.eq(wait + 1)
                with m.If(wait == view.latency):
                    m.next = "seat"
            with m.State("seat"):
                m.d.sync += wait.eq(1)
                with m.If(view.any_row & full):
                    m.next = "offer"
                with m.Elif(query.node != given.end):
                    m.d.comb += seated.eq(view.any_row)
                    m.d.sync += query.node.eq(query.node + 1)
                    m.next = "look"
                with m.Else():
                    m.d.comb += seated.eq(view.any_row)
                    m.d.sync += [
                        query.node.eq(given.root),
                        query.member.eq(query.member + 1),
                        query.offset.eq(query.offset + shape.size),
                        query.address.eq(query.address + shape.words + 1),
                    ]
                    m.next = "look"
                    with m.If(query.member + 1 == op.group):
                        m.d.sync += release.eq(1)
                        m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.jobs.valid.eq(1)
                with m.If(self.jobs.ready & release):
                    m.next = "done"
                with m.Elif(self.jobs.ready):
                    m.next = "seat"
            with m.State("done"):
                m.d.comb += self.blocks.ready.eq(1)
                with m.If(given.last_segment):
                    m.d.sync += group_address.eq(query.address)
                    m.d.sync += merge.destination.eq(merge.destination + query.offset)
                m.next = "idle"
        return m

    def _look(self, m: Module, index: Value) -> _View:
        """The tree's mask and the window's. Twin of `sequences` and `within_window`."""
        given, keys = self.blocks.payload, self.jobs.payload["keys"]
        node, segment = records.node_at(m, self.batch, index), given.first[ROW_BITS:]
        depth_bits = len(keys.masks[0].hidden)
        s = Stage(m, 1)
        first = s.register("first", first_visible(m, node.position, self.op.window))
        shared_rows = s.register("shared_rows", node.start - given.first)

        def beyond(name: str, position: Value) -> Value:
            """How far the window starts after a position: never as much as a tree is deep."""
            gap = shared(m, name, s[first] - position)
            return s.register(name, Mux(gap < 0, 0, gap[:depth_bits])).value

        s = s.next()
        m.d.sync += keys.shared.eq(Mux(s[shared_rows] > SEGMENT, SEGMENT, s[shared_rows]))
        opens, closes = s[first][ROW_BITS:], node.slot[ROW_BITS:]
        any_row = s.register("any_row", (opens <= segment) & (segment <= closes)).value
        first_segment = s.register("first_segment", opens == segment).value
        ends = ends_walk(self._config, self.op, segment, node.slot)
        last_segment = s.register("last_segment", ends).value
        own_segment = s.register("own_segment", closes == segment).value
        hidden, least_depth = beyond("hidden", given.first), beyond("least_depth", node.start)

        # A window can be so short that it hides some of a node's ancestors in the tree.
        s = s.next()
        depths = ((x.position - x.start)[:depth_bits] for x in self.batch.nodes)
        recent = Cat(depth >= least_depth for depth in depths)
        seen = node.path & recent >> given.root
        if self._config.block_attention:
            seen |= self._rest_of_block(m, index)
        path = s.register("path", seen)
        segments = first_segment, last_segment, own_segment
        return _View(any_row, *segments, hidden, path.value, path.time)

    def _rest_of_block(self, m: Module, index: Value) -> Value:
        """The later nodes that are joined to this one, as bits of a path, two cycles on."""
        later, opener = [], Const(0)  # the first node of each one's block
        for k, node in enumerate(self.batch.nodes[1:], 1):
            joins = node.joined & ~node.root & (self.batch.count > k)
            opener = registered(m, "opener", Mux(joins, opener, k))
            later.append((opener <= index) & (index < k))
        return registered(
            m, "block", registered(m, "later", Cat(0, *later)) >> self.blocks.payload.root
        )

    def _seat(self, m: Module, query: _Query, view: _View, seated: Value, release: Value) -> Value:
        """Put the query in the job's next free place. Returns whether there is none."""
        out, given = self.jobs.payload, self.blocks.payload
        keys, values, merge = out["keys"], out["values"], out["values"].merge
        for visit in (keys, values):
            m.d.comb += [visit.last_row.eq(given.last_row), visit.release.eq(release)]
        for visit, part in ((keys, "keys"), (keys, "scales"), (values, "values")):
            m.d.comb += visit[part].eq(given[part])

        place = Signal(range(self._config.attention_queries + 1))
        run_of = Cat(query.node[exact_log2(self._config.merge_lanes) :], query.member)
        latest = Signal.like(run_of)
        run = shared(m, "run", Mux(place == 0, 0, merge.last_run + (run_of != latest)))
        with m.If(seated):
            m.d.sync += [place.eq(place + 1), latest.eq(run_of), merge.last_run.eq(run)]
        for index, (source, mask, merged) in enumerate(
            zip(out.queries, keys.masks, merge.queries, strict=True)
        ):
            m.d.comb += merged.present.eq(place > index)
            with m.If(seated & (place == index)):
                m.d.sync += [
                    source.node.eq(query.node),
                    source.address.eq(query.address),
                    mask.hidden.eq(view.hidden),
                    mask.path.eq(view.path),
                    merged.run.eq(run),
                    merged.node.eq(query.node),
                    merged.member.eq(query.member),
                    merged.offset.eq(query.offset),
                    merged.first.eq(view.first_segment),
                    merged.last.eq(view.last_segment),
                ]
            if self._config.value_pages:
                paged = out.pages.queries[index]
                m.d.comb += [paged.present.eq(merged.present), paged.first.eq(merged.first)]
                m.d.comb += paged.name.eq(Cat(merged.node, merged.member))
                with m.If(seated & (place == index)):
                    m.d.sync += paged.own.eq(view.own_segment)
        if self._config.value_pages:
            m.d.comb += out.pages.last_page.eq(given.last_row[PAGE_BITS:])
            m.d.comb += out.pages.release.eq(release)
        with m.If(self.jobs.valid & self.jobs.ready):
            m.d.sync += place.eq(0)
        return place == self._config.attention_queries
