"""Every proof, and the parameters that it is made with. docs/proofs.md describes them."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

from ...spec.config import Config
from ...spec.presets import PRESETS
from ...support.errors import InputError
from . import arg_max as race
from . import buffers, interleaver, master, path, reading, registers, writing
from .harness import ProofHarness


class ShortBursts(Config):
    """No core has these. A proof that follows every beat through two queues needs them."""

    @property
    def burst_beats(self) -> int:
        return 4


_ECPIX5 = PRESETS["ecpix5"]
_FOUR_WORDS = replace(
    _ECPIX5, port_bytes=32, attention_lanes=32, vector_lanes=4, attention_queries=4
)

PROOFS: dict[str, Callable[[ProofHarness], None]] = {
    "queue": partial(buffers.queue, depth=16),
    "deep-queue": partial(buffers.queue, depth=33),
    "outlet": partial(buffers.outlet, in_flight=3),
    "reader": partial(reading.reader, config=_ECPIX5, depth=_ECPIX5.prefetch_beats),
    "arbiter": partial(reading.arbiter, config=_ECPIX5, clients=6),
    "axi-reads": partial(master.axi_reads, config=_ECPIX5),
    "gatherer": partial(writing.gatherer, config=_ECPIX5),
    "narrow-gatherer": partial(writing.gatherer, config=PRESETS["ulx3s"]),
    "wide-gatherer": partial(writing.gatherer, config=_FOUR_WORDS),
    "axi-writes": partial(writing.axi_writes, config=ShortBursts(**asdict(_ECPIX5))),
    "region": partial(master.region, config=_ECPIX5),
    "spreader": partial(interleaver.interleaver, wide_bytes=16, burst_beats=16),
    "drain": partial(interleaver.drain, wide_bytes=16),
    "registers": partial(registers.registers, config=PRESETS["tiny"]),
    "path": partial(path.path, config=_ECPIX5),
    "race": partial(race.race, turns=2),
}


def harness_for(name: str) -> ProofHarness:
    if name not in PROOFS:
        raise InputError(f"there is no proof called {name!r}; choose from {', '.join(PROOFS)}")
    harness = ProofHarness()
    PROOFS[name](harness)
    return harness
