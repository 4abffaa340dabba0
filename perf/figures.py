"""Speed figures from cycle counts, whether those were simulated or estimated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ..compiler.image import Image
from ..compiler.workload import PHASES, Workload
from ..host.device import Device
from ..host.job import Generation
from ..spec.config import Config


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
    def of(cls, image: Image, config: Config, passes: Sequence[Workload], cycles: int) -> Self:
        tokens, seconds = sum(work.tokens for work in passes), cycles / config.clock_mhz / 1e6
        useful = sum(
            image.useful_bytes(x.sequences * x.positions, x.head, x.tokens, x.sequences, x.levels)
            for x in passes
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
    lines = [
        f"{'':<9}{'tokens':>7}{'cycles':>15}{'ms':>11}{'tok/s':>11}"
        f"{'useful MB':>11}{'utilisation':>13}{'MAC/byte':>10}"
    ]
    lines += [
        f"{name:<9}{x.tokens:>7,}{x.cycles:>15,}{x.milliseconds:>11,.2f}"
        f"{x.tokens_per_second:>11,.2f}{x.useful_bytes / 1e6:>11,.2f}"
        f"{x.utilisation:>13.1%}{x.macs_per_byte:>10.1f}"
        for name, x in phases.items()
    ]
    decode, verify, batch = (phases.get(name) for name in ("decode", "verify", "batch"))
    if decode and verify:
        lines.append(f"A full tree costs {verify.cycles / decode.cycles:.3f} single tokens.")
    if decode and batch:
        gain = batch.tokens_per_second / decode.tokens_per_second
        lines.append(f"{batch.tokens} sequences give {gain:.2f} times the tokens a cycle of one.")
    return "\n".join(lines)


def basis_of(backend: str | Device) -> dict[str, str]:
    """What kind of figure its cycles are, as a key of a result. The golden model counts none."""
    real = not getattr(backend, "virtual", True)
    return {} if backend == "golden" else {"basis": "measured" if real else "simulated"}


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
    weights = sum(x.rows * x.columns for x in image.matrices if work.head or x.layer is not None)
    per_position = 2 * shape.layers * shape.heads * shape.head_size
    return work.tokens * (weights + per_position * work.positions)
