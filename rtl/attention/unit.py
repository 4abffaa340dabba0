"""The attention unit: STORE, ATTEND and COMMIT."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.isa import Attend, CacheAccess, Opcode, Store
from ..bus.arbiter import share_read_port
from ..bus.ports import ReadPort, read_port, side_bus, write_item
from ..lib import records
from ..lib.buffers import Queue, RamSize, count, fired
from ..lib.pipeline import Stage, registered
from .blocks import BlockFetcher
from .geometry import GEOMETRY_LATENCY, Part, measure
from .heads import HeadBuffer, head_banks
from .jobs import JobDealer
from .keys import KeyLanes, partial_dots
from .merger import Merger, running_sums
from .pages import PageChooser
from .planner import WritePlanner
from .queries import QueryLoader
from .rings import row_banks, scale_banks
from .softmax import score_banks
from .values import ValueLanes
from .writer import CacheWriter

# Jobs that may wait for the lanes, which is what lets blocks load ahead of their use.
_JOBS_AHEAD = 16


class AttentionUnit(wiring.Component):
    """Twin of golden/attention.py and golden/cache.py.

    `heads` loads the head buffer: keys or values for STORE, queries for ATTEND. A STORE's writes
    must have landed before the ATTEND that reads them.

    ATTEND fetches each row once, and broadcasts it to `attention_queries` queries at a time.
    While the key lanes take one job through a block, the value lanes take the one before, and the
    merger the one before that. A job lasts rows x ceil(head size / attention_lanes) cycles in each.

    If it is `chained`, `supplied` counts the heads that have arrived, and COMMIT reads by
    `reread`, on the side bus.
    """

    command: stream.Interface
    batch: data.View
    accepted: Signal
    heads: stream.Interface
    attended: stream.Interface
    read: ReadPort
    reread: ReadPort
    write: stream.Interface
    starved: Signal
    supplied: Signal

    def __init__(self, config: Config, *, chained: bool = False) -> None:
        self._bus = side_bus(config) if chained else config.for_attention
        self._config = config = config.for_attention
        self._chained = chained
        super().__init__(
            {
                "command": In(records.command()),
                "batch": In(records.batch(config)),
                "accepted": In(config.tokens),  # the nodes that COMMIT keeps
                "heads": In(records.quantised(config)),
                "attended": Out(stream.Signature(records.attended(config))),
                "read": Out(read_port(config)),
                "write": Out(stream.Signature(write_item(config.write_words))),
                "starved": Out(1),  # some lanes wait for rows
                **records.supply(chained),
                **({"reread": Out(read_port(self._bus))} if chained else {}),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        config = config.for_attention
        rings = [scale_banks(config), row_banks(config), row_banks(config)]
        on_the_way = [partial_dots(config), score_banks(config), *running_sums(config).parts]
        return [head_banks(config), *rings, *on_the_way]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._add_stages(m)
        attending = registered(m, "attending", self._is(Opcode.ATTEND))
        self._hand_out_command(m)
        self._share_head_buffer(m, attending)
        self._fetch(m)
        self._attend(m)
        if self._config.value_pages:
            self._choose_pages(m, attending)
        wiring.connect(m, self._planner.pieces, self._writer.pieces)
        wiring.connect(m, self._writer.write, wiring.flipped(self.write))
        self._sequence(m, attending)
        return m

    def _add_stages(self, m: Module) -> None:
        config = self._config
        m.submodules.heads = self._buffer = HeadBuffer(config)
        m.submodules.planner = self._planner = WritePlanner(config)
        m.submodules.writer = self._writer = CacheWriter(config, self._bus)
        m.submodules.fetcher = self._fetcher = BlockFetcher(config)
        m.submodules.dealer = self._dealer = JobDealer(config)
        m.submodules.loader = self._loader = QueryLoader(config)
        m.submodules.keys = self._keys = KeyLanes(config)
        m.submodules.values = self._values = ValueLanes(config)
        m.submodules.merger = self._merger = Merger(config)
        if config.value_pages:
            m.submodules.pages = self._pages = PageChooser(config)

    def _is(self, code: Opcode) -> Value:
        return records.opcode(self.command.payload) == code

    def _hand_out_command(self, m: Module) -> None:
        bits, planner, writer = self.command.payload, self._planner, self._writer
        shape = measure(m, self._config, records.fields_of(bits, CacheAccess))
        moving = registered(m, "moving", self._is(Opcode.COMMIT))
        readers = (self._fetcher, self._dealer, self._loader, self._keys, self._values)
        readers += (self._pages,) if self._config.value_pages else ()
        m.d.comb += [
            *(part.geometry.eq(shape) for part in (planner, writer, *readers)),
            *(part.batch.eq(self.batch) for part in (planner, self._fetcher, self._dealer)),
            *(part.command.payload.eq(bits) for part in (planner, self._fetcher)),
            *(
                part.supplied.eq(self.supplied if self._chained else records.ALL_SUPPLIED)
                for part in (planner, self._fetcher)
            ),
            *(part.moving.eq(moving) for part in (planner, writer)),
            self._dealer.op.eq(bits),
            planner.accepted.eq(self.accepted),
        ]
        m.d.sync += writer.storing_values.eq(~moving & records.fields_of(bits, Store)["values"])

    def _share_head_buffer(self, m: Module, attending: Value) -> None:
        """The query loader reads it during ATTEND, and the writer during STORE."""
        buffer, loader, writer = self._buffer, self._loader, self._writer
        wiring.connect(m, wiring.flipped(self.heads), buffer.activations)
        m.d.comb += [
            buffer.request.valid.eq(loader.request.valid | writer.request.valid),
            buffer.request.payload.eq(
                Mux(attending, loader.request.payload, writer.request.payload)
            ),
            buffer.o.ready.eq(Mux(attending, loader.words.ready, writer.heads.ready)),
            loader.words.valid.eq(buffer.o.valid & attending),
            writer.heads.valid.eq(buffer.o.valid),
            *(port.ready.eq(buffer.request.ready) for port in (loader.request, writer.request)),
            *(port.payload.eq(buffer.o.payload) for port in (loader.words, writer.heads)),
        ]

    def _fetch(self, m: Module) -> None:
        rings = {
            Part.SCALES: self._keys.scales,
            Part.KEYS: self._keys.keys,
            Part.VALUES: self._values.values,
        }
        reads = [ring.read for ring in rings.values()]
        if self._chained:
            wiring.connect(m, self._writer.read, wiring.flipped(self.reread))
        else:
            reads.insert(0, self._writer.read)
        share_read_port(m, self._config, self.read, *reads)
        for part, ring in rings.items():
            spans = self._fetcher.spans[part.value]
            m.d.comb += [
                ring.spans.payload.address.eq(spans.payload.address),
                ring.spans.payload.length.eq(spans.payload.length),
                ring.spans.valid.eq(spans.valid),
                spans.ready.eq(ring.spans.ready),
            ]

    def _attend(self, m: Module) -> None:
        """Each stage has its own queue of the jobs, and works through it at its own pace."""
        jobs, keys, values, merger = self._dealer.jobs, self._keys, self._values, self._merger
        wiring.connect(m, self._fetcher.blocks, self._dealer.blocks)
        room = []
        stages: dict = {"queries": self._loader, "keys": keys, "values": values}
        for name, stage in (
            stages | ({"pages": self._pages} if self._config.value_pages else {})
        ).items():
            m.submodules[f"{name}_jobs"] = queue = Queue(stage.job.payload.shape(), _JOBS_AHEAD)
            dealt = fired(jobs) if name in stages else fired(jobs) & stage.map.paging
            m.d.comb += [queue.i.payload.eq(jobs.payload[name]), queue.i.valid.eq(dealt)]
            wiring.connect(m, queue.o, stage.job)
            room.append(queue.i.ready)
        m.d.comb += jobs.ready.eq(Cat(room).all())

        wiring.connect(m, self._loader.chunks, keys.queries)
        m.d.comb += [values.scores.eq(keys.scores), keys.bank_freed.eq(values.bank_freed)]
        wiring.connect(m, values.chunks, merger.chunks)
        wiring.connect(m, merger.readout, values.readout)
        wiring.connect(m, merger.attended, wiring.flipped(self.attended))
        m.d.sync += self.starved.eq(keys.starved | values.starved)

    def _choose_pages(self, m: Module, attending: Value) -> None:
        """The values then follow the scores, and not the keys."""
        pages, ring = self._pages, self._values.values
        blocks, op = (
            self._fetcher.spans[Part.VALUES.value],
            records.fields_of(self.command.payload, Attend),
        )
        wiring.connect(m, pages.map, self._values.pages)
        m.d.sync += pages.within.eq(Mux(attending, op.within, 0))
        m.d.comb += [pages.scores.eq(self._keys.scores), pages.spans.ready.eq(ring.spans.ready)]
        m.d.comb += pages.addresses.payload.eq(blocks.payload.address)
        with m.If(pages.map.paging):
            m.d.comb += [
                pages.addresses.valid.eq(blocks.valid),
                blocks.ready.eq(pages.addresses.ready),
                ring.spans.payload.address.eq(pages.spans.payload.address),
                ring.spans.payload.length.eq(pages.spans.payload.length),
                ring.spans.valid.eq(pages.spans.valid),
            ]

    def _sequence(self, m: Module, attending: Value) -> None:
        unfinished = Signal(range(2 * _JOBS_AHEAD))
        count(m, unfinished, fired(self._dealer.jobs), self._merger.job_done)
        starting = Signal()
        measured = Stage(m, GEOMETRY_LATENCY)[Stage(m, 0).wire("starting", starting)]
        with m.FSM():
            with m.State("idle"), m.If(self.command.valid):
                m.d.comb += starting.eq(1)
                m.next = "measure"
            with m.State("measure"), m.If(measured):
                m.next = "run"
            with m.State("run"):
                m.d.comb += self._fetcher.command.valid.eq(attending)
                m.d.comb += self._planner.command.valid.eq(~attending)
                with m.If(self._fetcher.command.ready | self._planner.command.ready):
                    m.next = "drain"
            with m.State("drain"):
                with m.If((unfinished == 0) & self._merger.empty & self._writer.idle):
                    m.next = "done"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
