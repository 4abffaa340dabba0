"""Cycle counts of whole passes on the RTL, each checked against the golden model."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from ...checks.lockstep.device import Lockstep
from ...checks.random_cache import random_segment
from ...compiler.lowering.attention import head_layout
from ...compiler.lowering.executable import Executable
from ...compiler.lowering.memory_plan import plan_memory
from ...compiler.lowering.workload import Workload
from ...sim.designs import core_verilog, usual_ports
from ...sim.harness import RETIRE
from ...sim.tools import require_verilator
from ...spec.config import SEGMENT, ceil_div
from ...spec.passes import Node, Pass
from ...spec.registers import COUNTER_NAMES, COUNTERS
from ...spec.sampling import Sampler, Verification, mask_bytes
from ...spec.state import StateBuffers
from ...support.cache import cached_build
from ...support.sources import source_digest

SOURCES = ("perf/bench/passes.py", "sim/*.cpp", "sim/*.h")
_SAMPLES = 4000  # in a pass, roughly


@dataclass(frozen=True, kw_only=True)
class Measurement:
    counters: dict[str, int]
    retirements: list[int]  # the cycle in which each instruction ended
    samples: list[list[int]]  # the counters, read now and then during the pass
    seconds: float  # of processor time, to simulate the pass and check it
    remembered: bool = False  # an earlier run simulated it

    @property
    def cycles(self) -> int:
        return self.counters["cycles"]


class PassBench:
    """Runs passes over KV caches full of random rows. Measurements are kept in the cache folder.

    `shares` has an entry for each memory port of the core: its part of the sustained rate.
    """

    def __init__(
        self,
        model: Executable,
        sampler: Sampler | None = None,
        shares: Sequence[float] | None = None,
    ) -> None:
        self._model, self._memory, config = model, model.link(), model.config
        self._shares = [float(x) for x in shares or [1] * usual_ports(config)]
        self._image, self._config = model.image, config
        self._plan = plan_memory(model)
        self._sampler = sampler or Sampler()
        self._device: Lockstep | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._device:
            self._device.close()

    def check(self, work: Workload) -> None:
        work.check_room(self._config, self._plan)

    def measure(self, work: Workload) -> Measurement:
        self.check(work)
        request, remembered = self._request(work), True

        def simulate(folder: Path) -> None:
            nonlocal remembered
            remembered = False
            (folder / "pass.json").write_bytes(msgspec.json.encode(self._simulate(work, request)))

        inputs = [self._fingerprint, repr(request)]
        stored = (cached_build("passes", inputs, simulate) / "pass.json").read_bytes()
        return replace(msgspec.json.decode(stored, type=Measurement), remembered=remembered)

    @cached_property
    def _fingerprint(self) -> bytes:
        digest = hashlib.sha256(self._memory.data)
        digest.update(f"{self._verilog()}{self._config!r}{self._shares}".encode())
        digest.update(f"{require_verilator().identity} {np.__version__}".encode())
        digest.update(source_digest(*SOURCES))
        return digest.digest()

    def _verilog(self) -> str:
        return core_verilog(self._config, len(self._shares))

    def _request(self, work: Workload) -> Pass:
        image, nodes, states = self._image, [], self._plan.states[: 2 * work.sequences]
        tokens = np.random.default_rng(work.context).integers(
            image.architecture.vocab, size=(work.sequences, work.nodes)
        )
        for address, ids in zip(self._plan.caches(work.positions), tokens.tolist(), strict=False):
            root = len(nodes)
            nodes.append(Node(token=ids[0], root=True, position=work.context, cache=address))
            # Random guesses would all be wrong, so the accepted ones are forced.
            nodes += [
                Node(token=ids[node], parent=root + parent, forced=node in work.accepted)
                for node, parent in enumerate(work.parents, 1)
            ]
        return Pass(
            base=self._plan.base,
            program=self._plan.base,
            instructions=self._model.length(work.head, work.levels),
            levels=work.levels,
            nodes=tuple(nodes),
            writable=self._plan.writable,
            samplers=(self._sampler,),
            verification=Verification(
                penalise=self._sampler.penalises,
                masked=work.masked,
                masks=self._plan.masks.start,
                spill_address=self._plan.spill,
                histories=self._plan.histories or 0,
            ),
            states=tuple(
                StateBuffers(held=held, next=following, replay=sum(1 << x for x in work.replayed))
                for held, following in zip(states[::2], states[1::2], strict=True)
            ),
        )

    def _simulate(self, work: Workload, request: Pass) -> Measurement:
        if self._device is None:
            self._device = Lockstep(self._config, self._verilog())
            self._device.rtl.harness.share_rate(self._shares)
            self._model.upload(self._device, self._plan.base, self._memory)
        shape = self._image.architecture
        if work.masked:  # every node's allows half the tokens
            mask = np.full(mask_bytes(shape.vocab), 0x55, np.uint8)
            self._device.upload(self._plan.masks.start, mask)
        heads = self._model.cached_heads
        head = head_layout(shape, self._image.cache, self._config)
        for root in (node for node in request.nodes if node.root):
            for segment in range(ceil_div(work.positions, SEGMENT)):
                address = root.cache + segment * self._plan.segments.step
                random = np.random.default_rng(address)
                self._device.upload(address, random_segment(random, heads, head))

        for buffers in request.states:
            self._device.upload(buffers.held, np.zeros(self._model.state_bytes, np.uint8))

        harness, samples = self._device.rtl.harness, []

        def sample() -> int:
            samples.append(harness.read_registers(COUNTERS, len(COUNTER_NAMES)))
            return period

        period = max(self._model.size // int(self._config.memory_rate * _SAMPLES + 1), 256)
        harness.watch, start = sample, time.process_time()
        counters = self._device.run(request).counters
        seconds = time.process_time() - start
        events = harness.events()
        ends = events["cycle"][events["kind"] == RETIRE].astype(np.int64)
        # The harness's clock also ran while the request was written.
        ends += counters["cycles"] - ends[-1]
        return Measurement(
            counters=counters, retirements=ends.tolist(), samples=samples, seconds=seconds
        )
