"""Speed figures from cycle counts, whether those were simulated or estimated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

from ..compiler.image import Image
from ..compiler.lowering.workload import PHASES, Workload
from ..host.scheduling.job import Generation
from ..model.architecture import is_expert
from ..spec.config import Config
from ..spec.device import Device
from ..support.tables import table


@dataclass(frozen=True, kw_only=True)
class Phase:
    passes: int
    tokens: int
    cycles: int
    milliseconds: float
    tokens_per_second: float
    useful_bytes: int
    utilisation: float  # of the memory's sustained rate
    macs: int  # one for each weight and token, however many planes; and attention's
    macs_per_byte: float

    @classmethod
    def of(
        cls,
        image: Image,
        config: Config,
        passes: Sequence[Workload],
        cycles: int,
        cache_beats: Sequence[int] = (),
    ) -> Self:
        """`cache_beats` are each pass's, if they were counted."""
        tokens, seconds = sum(work.tokens for work in passes), cycles / config.clock_mhz / 1e6
        useful = sum(
            image.useful_bytes(
                x.sequences * x.positions,
                x.head,
                x.tokens,
                x.sequences,
                x.levels,
                beats and beats * config.port_bytes,
            )
            for x, beats in zip_longest(passes, cache_beats)
        )
        macs = sum(_macs(image, work) for work in passes)
        return cls(
            passes=len(passes),
            tokens=tokens,
            cycles=cycles,
            milliseconds=1000 * seconds,
            tokens_per_second=tokens / seconds,
            useful_bytes=round(useful),
            utilisation=useful / (cycles * config.memory_rate),
            macs=macs,
            macs_per_byte=macs / useful,
        )


def headline(phases: Mapping[str, Phase]) -> dict[str, Any]:
    """The keys that `bench` and `estimate` share. What was not asked for is None."""
    keys = {f"{name}_cycles": phases[name].cycles if name in phases else None for name in PHASES}
    decode = phases.get("decode")
    return keys | {
        key: getattr(decode, key, None)
        for key in ("useful_bytes", "utilisation", "tokens_per_second")
    }


def phase_table(phases: Mapping[str, Phase]) -> str:
    headings = "", "tokens", "cycles", "ms", "tok/s", "useful MB", "utilisation", "MAC/byte"
    rows = (
        [name, x.tokens, x.cycles]
        + [f"{y:,.2f}" for y in (x.milliseconds, x.tokens_per_second, x.useful_bytes / 1e6)]
        + [f"{x.utilisation:.1%}", f"{x.macs_per_byte:.1f}"]
        for name, x in phases.items()
    )
    lines = [table(rows, headings)]
    decode, verify, batch = (phases.get(name) for name in ("decode", "verify", "batch"))
    if decode and verify:
        lines.append(f"A full tree costs {verify.cycles / decode.cycles:.3f} single tokens.")
    if decode and batch:
        gain = batch.tokens_per_second / decode.tokens_per_second
        lines.append(f"{batch.tokens} sequences give {gain:.2f} times the tokens a cycle of one.")
    return "\n".join(lines)


def basis_of(backend: str | Device) -> dict[str, str]:
    """What kind of figure its cycles are, as a key of a result. The golden model counts none."""
    basis = (
        {"golden": None, "rtl": "simulated"}[backend] if isinstance(backend, str) else backend.basis
    )
    return {"basis": basis} if basis else {}


def generation_figures(generation: Generation, config: Config) -> dict[str, Any]:
    """The result of `tercet run`."""
    result: dict[str, Any] = {
        "prompt_tokens": len(generation.prompt),
        "tokens": generation.tokens,
        "text": generation.text,
        "stop": generation.stop,
        "passes": generation.passes,
        "seconds": generation.seconds,
        "host_seconds": generation.host_seconds,
    }
    if generation.prefill_cycles is not None:
        result["prefill_cycles"] = generation.prefill_cycles
        result["decode_cycles"] = generation.decode_cycles
    if cycles := generation.decode_cycles:
        useful_bytes = sum(record.useful_bytes for record in generation.decode)
        result["cycles_per_token"] = cycles / (len(generation.tokens) - 1)
        result["tokens_per_second"] = config.clock_mhz * 1e6 / result["cycles_per_token"]
        result["utilisation"] = useful_bytes / (cycles * config.memory_rate)
    return result


def _macs(image: Image, work: Workload) -> int:
    shape = image.architecture
    share = shape.mixture.read_share(1) if shape.mixture else 1
    weights = sum(
        round(x.rows * x.columns * (share if is_expert(key[1]) else 1))
        for key, x in image.own_matrices.items()
        if work.head or key[0] is not None
    )
    per_position = 2 * len(shape.attention_layers) * shape.heads * shape.head_size
    return work.tokens * (weights + per_position * work.positions)
