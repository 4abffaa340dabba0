"""The waveforms of part of a pass, with a layout for GTKWave."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from ..spec import isa
from ..spec.config import FAR_START, Config
from ..spec.device import Bytes, Device, Meanwhile
from ..spec.passes import Pass, Result
from ..spec.weights import weights_span
from ..support.files import replace_atomically
from .device import SimulatedCore
from .harness import SimulatorBuild
from .instrument import without_scaffolding

MOST_CYCLES = 10_000  # a waveform takes a few kilobytes a cycle
_CYCLES_WORTH_OPTIMISING = 1_000_000
# The groups of the layout, and the signals in each.
_HANDSHAKES = r"[a-z_]*(valid|ready)|command__payload|waits|starved"
_LAYOUT = {
    "core": r"^[^.]+\.(clk|retired|probe|probe_address)$",
    "memory port": r"^[^.]+\.m_axi0?_((ar|r|aw|w)(valid|ready)|(ar|aw)(addr|len))$",
    **{
        unit: rf"\.datapath\.{unit}\.({_HANDSHAKES})$"
        for unit in ("matmul", "vector", "attention", "shortlist", "verify")
    },
}


@dataclass(frozen=True)
class Tracer:
    """Runs a pass once more, on a simulator that can trace."""

    config: Config
    verilog: str
    shares: Sequence[float] | None = None

    @contextmanager
    def recording(
        self, memory: Device, request: Pass, path: Path, cycles: float
    ) -> Iterator[Callable[[range | int], None]]:
        """Gives a function that draws these cycles, or this instruction. `cycles` is roughly how
        far into the pass that lies. The layout goes beside the file, as `.gtkw`.
        """
        build = SimulatorBuild(optimise=cycles > _CYCLES_WORTH_OPTIMISING, trace=True)
        verilog = without_scaffolding(self.verilog)
        with (
            replace_atomically(path) as file,
            closing(SimulatedCore(self.config, verilog, build=build)) as core,
        ):
            harness = core.harness

            def draw(wanted: range | int) -> None:
                if isinstance(wanted, range):
                    harness.trace(Path(file.name), wanted)
                    harness.clock(wanted.stop - harness.cycle)
                else:
                    harness.wait(wanted)
                    harness.trace(Path(file.name), range(harness.cycle + MOST_CYCLES))
                    harness.clock(MOST_CYCLES, wanted + 1)

            for span in range(request.writable.stop), *_far_weights(memory, request, self.config):
                core.upload(span.start, memory.read(span.start, len(span)))
            if self.shares:
                harness.share_rate(self.shares)
            harness.begin(request.instructions, record=False)
            core.start(request)
            yield draw
        _write_layout(path)


class Traced(Device):
    """Another device, with one instruction drawn in the first pass of the model that runs it."""

    def __init__(self, device: Device, tracer: Tracer, instruction: int, path: Path, cycles: float):
        self.config, self.max_nodes, self.basis = device.config, device.config.tokens, device.basis
        self._device, self._tracer, self._path = device, tracer, path
        self._instruction, self._cycles, self.drawn = instruction, cycles, False

    def upload(self, address: int, data: Bytes) -> None:
        self._device.upload(address, data)

    def read(self, address: int, size: int) -> Bytes:
        return self._device.read(address, size)

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        if not (self.drawn or request.base) and self._instruction < request.instructions:
            with self._tracer.recording(self._device, request, self._path, self._cycles) as draw:
                draw(self._instruction)
            self.drawn = True
        return self._device.run(request, meanwhile)


def _far_weights(memory: Device, request: Pass, config: Config) -> Iterator[range]:
    program = memory.read(request.program, request.instructions * isa.INSTRUCTION_BYTES)
    for encoded in program.reshape(request.instructions, -1):
        op = isa.decode(encoded.tobytes(), config)
        if isinstance(op, isa.Matmul) and (x := weights_span(op, 0, config)).start >= FAR_START:
            yield x


def _write_layout(waves: Path) -> None:
    from vcd.gtkw import GTKWSave

    signals, text = [*_signals(waves)], io.StringIO()
    layout = GTKWSave(text)
    layout.dumpfile(waves.name, abspath=False)
    for group, pattern in _LAYOUT.items():
        with layout.group(group):
            for name, bits in signals:
                if re.search(pattern, name.removeprefix("TOP.")):
                    layout.trace(name + bits)
    with replace_atomically(waves.with_suffix(".gtkw")) as file:
        file.write(text.getvalue().encode(errors="surrogateescape"))


def _signals(waves: Path) -> Iterator[tuple[str, str]]:
    """Each one's dotted name, and its range of bits."""
    scopes: list[str] = []
    with waves.open() as lines:
        for line in takewhile(lambda x: "$enddefinitions" not in x, lines):
            match line.split():
                case ["$scope", _, name, _]:
                    scopes.append(name)
                case ["$upscope", _]:
                    scopes.pop()
                case ["$var", _, _, _, name, *bits, _]:
                    yield ".".join([*scopes, name]), "".join(bits)
