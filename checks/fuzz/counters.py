"""Holds the core's counters to what the program and the harness's own clock allow."""

from collections.abc import Sequence

from ...golden.execution import Step
from ...spec import isa
from ...spec.config import BUCKETS, Config, ceil_div
from ...spec.passes import Pass
from ...spec.weights import blocks_of, weights_span
from ...support.errors import TercetError

_IN_REGISTERS = 8  # beats between the memory and the engine, beside those in the queue


def check_counters(
    counters: dict[str, int],
    request: Pass,
    steps: Sequence[Step],
    ends: Sequence[int],
    config: Config,
    memory_rate: float,
) -> None:
    """`ends` are the cycles in which the instructions retired, by the harness's clock.

    The core was built from `config`, and its memory now gives each engine `memory_rate`.
    """
    lengths = [end - start for start, end in zip([0, *ends], ends, strict=False)]

    def of(*kinds: type[isa.Instruction]) -> list[int]:
        return [index for index, step in enumerate(steps) if isinstance(step.instruction, kinds)]

    def during(*kinds: type[isa.Instruction]) -> int:
        """With the QUANTISE that each may be chained to."""
        chained = {k - 1 for k in of(*kinds) if k - 1 in of(isa.Quantise)}
        return sum(lengths[index] for index in {*of(*kinds), *chained})

    def read_by(*kinds: type[isa.Instruction]) -> int:
        whole = set(of(*kinds)).difference(of(isa.Refine))
        return sum(len(span) for k in whole for span in steps[k].read) // config.port_bytes

    def engine_beats(op: isa.Matmul) -> int:
        return engine_items(op) if isinstance(op, isa.Refine) else op.beats

    def engine_items(op: isa.Matmul) -> int:
        rows = BUCKETS * len(request.nodes) if isinstance(op, isa.Refine) else op.rows
        return ceil_div(rows, config.engines) * op.planes * len(blocks_of(op, config))

    matmuls = [step.instruction for step in steps if isinstance(step.instruction, isa.Matmul)]
    spans = (weights_span(op, 0, config) for op in matmuls if not isinstance(op, isa.Refine))
    stored = sum(map(len, spans)) // config.port_bytes
    beats, items = sum(map(engine_beats, matmuls)), sum(map(engine_items, matmuls))
    fetched = ceil_div(len(steps) * isa.INSTRUCTION_BYTES, config.port_bytes)
    stalls = sum(counters[f"{cause}_stalls"] for cause in ("weight", "table", "output"))
    # What the weight queue cannot hold beforehand must arrive at the memory's rate.
    queued, period = config.prefetch_beats + _IN_REGISTERS, config.port_bytes / memory_rate
    starved = sum(
        max(int((engine_beats(op) - queued) * period) - engine_items(op), 0) for op in matmuls
    )
    if stalls < starved:
        raise TercetError(f"the engine counts {stalls} stalls, where memory forces {starved}")
    written = sum(words.size for step in steps for _, words in step.written)
    heads = (op for op in matmuls if isinstance(op, isa.Head))
    tables = sum(len(span) for op in heads for span in request.tables(op.rows, config))
    verifier_reads = bool(request.drafts or tables or of(isa.Refine))
    verifier_reads |= any(x.cuts_vocabulary for x in request.samplers)
    vector, cycles = (isa.Embed, isa.Load, isa.Frequencies, isa.Quantise), counters["cycles"]
    mixing = isa.Attend, isa.Convolve, isa.Recur
    logits = isa.Head, isa.Score, isa.Propose
    bounds = {
        "cycles": (ends[-1] - ends[0], ends[-1]),
        "matmul_cycles": (items + stalls + len(matmuls), during(isa.Matmul)),
        "vector_cycles": (len(of(*vector)), during(*vector, isa.Matmul, isa.Route, isa.Expert)),
        "attention_cycles": (len(of(*mixing)), during(*mixing)),
        "cache_cycles": (
            len(of(isa.Store, isa.Commit)),
            during(isa.Store, isa.Commit, isa.Convolve, isa.Recur, *logits),
        ),
        "verify_cycles": (len(of(isa.Head, isa.Propose)), during(*logits)),
        "table_stalls": (len(matmuls) * config.fill_cycles, cycles),
        "attention_stalls": (0, counters["attention_cycles"]),
        "weight_beats": (beats, beats),
        "program_beats": (fetched, fetched),
        "constant_beats": (read_by(*vector, isa.Matmul) - stored, cycles),
        "cache_beats": (len(of(*mixing)), during(*mixing, isa.Commit)),
        "verify_beats": (
            tables // config.port_bytes,
            during(isa.Head, isa.Score) * verifier_reads
            + during(isa.Propose) * request.draws_proposals(config),
        ),
        "written_beats": (4 * written // config.port_bytes, 2 * written),
    }
    for name, (least, most) in bounds.items():
        if not least <= counters[name] <= most:
            raise TercetError(f"the counter {name} is {counters[name]}, outside {least} to {most}")
