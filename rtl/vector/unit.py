"""The vector unit: a scratchpad of floats between a dequantiser and a quantiser."""

from collections.abc import Iterable
from itertools import cycle

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config, ceil_div
from ...spec.isa import Opcode, Quantise
from ..lib import records
from ..lib.arithmetic import FLOAT, to_word
from ..lib.buffers import Ram, RamSize, fired
from ..lib.pipeline import Stage
from .dequantiser import Dequantiser
from .flow import (
    SCRATCH_LATENCY,
    ScratchRead,
    lane_floats,
    lane_mask_and_turn,
    lanes_at,
    scratch_read,
    scratch_write,
)
from .quantiser import Quantiser, weights_port


def _scratchpad(config: Config) -> RamSize:
    depth = ceil_div(config.scratch_words, config.vector_width) * config.token_groups
    return RamSize(lane_floats(config, config.vector_width), depth, config.uram)


class VectorUnit(wiring.Component):
    """Twin of golden/vector.py.

    It runs EMBED, LOAD, FREQUENCIES, QUANTISE, TRANSFORM and the float half of MATMUL and HEAD.
    What an instruction names in memory arrives on `constants`: EMBED's rows node by node, gains
    once per turn, and anything else once. It comes `vector_width` words at once if the instruction
    is `going_wide`, and otherwise in the first of those words.
    `attended` writes to the scratchpad between commands.

    If it is `lending`, another unit may use the scratchpad between commands: while `lent` is high,
    it reads by `guest_source` and writes by `guest_result`.
    """

    command: stream.Interface
    batch: data.View
    constants: stream.Interface
    products: stream.Interface
    attended: stream.Interface
    activations: stream.Interface
    logits: stream.Interface
    probe: data.View
    probe_address: Signal

    expert_weights: data.View
    lent: Signal
    guest_source: ScratchRead
    guest_result: data.View

    def __init__(self, config: Config, *, lending: bool = False) -> None:
        self._config, self._lending = config, lending
        guest = {
            "lent": In(1),
            "guest_source": In(scratch_read(config)),
            "guest_result": In(scratch_write(config)),
        }
        super().__init__(
            {
                "command": In(records.command()),
                "batch": In(records.batch(config)),
                "constants": In(stream.Signature(32 * config.vector_width)),
                "products": In(stream.Signature(records.products(config, config.vector_width))),
                "attended": In(stream.Signature(records.attended(config))),
                "activations": Out(records.quantised(config)),
                "logits": Out(stream.Signature(records.logits(config))),
                "probe": Out(records.trace(config)),
                "probe_address": Out(range(config.scratch_words)),
                **(guest if lending else {}),
                **weights_port(config),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        return [_scratchpad(config), *Quantiser.rams(config), *Dequantiser.rams(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dequantiser = dequantiser = Dequantiser(self._config)
        m.submodules.quantiser = quantiser = Quantiser(self._config)
        wiring.connect(m, wiring.flipped(self.products), dequantiser.products)
        wiring.connect(m, dequantiser.logits, wiring.flipped(self.logits))
        wiring.connect(m, quantiser.activations, wiring.flipped(self.activations))
        if self._config.max_experts:
            m.d.comb += quantiser.expert_weights.eq(self.expert_weights)
        self._dispatch(m, quantiser, dequantiser)
        self._keep_scales(m, dequantiser.token_scales)
        write = self._choose_write(m, quantiser, dequantiser)
        self._share_scratchpad(m, write, quantiser, dequantiser)
        self._trace(m, write, dequantiser.interim)
        return m

    def _dispatch(self, m: Module, quantiser: Quantiser, dequantiser: Dequantiser) -> None:
        codes = Opcode.QUANTISE, Opcode.TRANSFORM, Opcode.FREQUENCIES
        quantising = records.is_one_of(self.command.payload, *codes)
        for half, chosen in ((quantiser, quantising), (dequantiser, ~quantising)):
            m.d.sync += half.command.valid.eq(self.command.valid & chosen & ~half.command.ready)
            m.d.comb += [
                half.command.payload.eq(self.command.payload),
                half.batch.eq(self.batch),
                half.constants.valid.eq(self.constants.valid),
                half.constants.payload.eq(self.constants.payload),
            ]
        m.d.comb += [
            self.command.ready.eq(quantiser.command.ready | dequantiser.command.ready),
            self.constants.ready.eq(quantiser.constants.ready | dequantiser.constants.ready),
        ]

    def _keep_scales(self, m: Module, token_scales: data.View) -> None:
        """The scale of each token's quantised vector, for the MATMULs that follow."""
        made = self.activations.payload
        for_matmul = ~records.fields_of(self.command.payload, Quantise).to_attention
        for token, scale in enumerate(records.elements(token_scales)):
            turn, lane = divmod(token, self._config.vector_lanes)
            with m.If(self.activations.valid & for_matmul & (made.turn == turn)):
                m.d.sync += scale.eq(made.scales[lane])

    def _choose_write(self, m: Module, quantiser: Quantiser, dequantiser: Dequantiser) -> data.View:
        config = self._config
        write = Signal(scratch_write(config), reset_less=True)
        m.d.comb += self.attended.ready.eq(1)
        m.d.sync += write.eq(Mux(quantiser.command.valid, quantiser.write, dequantiser.write))
        if self._lending:
            with m.If(self.lent):
                m.d.sync += write.eq(self.guest_result)
        with m.If(self.attended.valid):
            item = self.attended.payload
            lane, turn = lane_mask_and_turn(config, item.node)
            merged, copies = config.merge_lanes, config.vector_lanes // config.merge_lanes
            if merged > 1:
                lane = Cat(Mux(lane[merged * k], item.mask, 0) for k in range(copies))
            lane, copies = lanes_at(config, lane, item.address), copies * config.vector_width
            m.d.sync += [write.lanes.eq(lane), write.turn.eq(turn), write.address.eq(item.address)]
            m.d.sync += write.values.eq(Value.cast(item.value).replicate(copies))
        return write

    def _share_scratchpad(
        self, m: Module, write: data.View, quantiser: Quantiser, dequantiser: Dequantiser
    ) -> None:
        def word(port: ScratchRead | data.View) -> Value:
            return port.address[self._config.width_bits :] * self._config.token_groups + port.turn

        scratch = Ram.of(m, "scratch", _scratchpad(self._config), granularity=FLOAT.width)
        scratch.write(write.lanes, word(write), write.values)
        address = Mux(quantiser.command.valid, word(quantiser.source), word(dequantiser.held))
        if self._lending:
            address = Mux(self.lent, word(self.guest_source), address)
        floats = Stage(m, SCRATCH_LATENCY)[scratch.read(Stage(m, 0).register("address", address))]
        m.d.comb += [quantiser.source.values.eq(floats), dequantiser.held.values.eq(floats)]
        if self._lending:
            m.d.comb += self.guest_source.values.eq(floats)

    def _trace(self, m: Module, write: data.View, interim: Value) -> None:
        made, logits = self.activations.payload, self.logits.payload

        def show(lanes: Value | int, turn: Value, words: Iterable[Value]) -> None:
            m.d.sync += [self.probe.lanes.eq(lanes), self.probe.turn.eq(turn)]
            m.d.sync += self.probe.words.eq(Cat(words))

        m.d.sync += self.probe_address.eq(write.address)
        with m.If(fired(self.activations)):
            show(-1, made.turn, map(Cat, made.values, cycle(made.scales)))
        with m.Elif(fired(self.logits)):
            first = -1 if self._config.vector_width == 1 else (1 << len(logits.values)) - 1
            show(first, logits.turn, map(to_word, logits.values))
        with m.Else():
            show(Mux(interim, 0, write.lanes), write.turn, map(to_word, write.values))
