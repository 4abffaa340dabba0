"""The factors of a grouped matrix, which come in the first block of each band."""

from amaranth import Module, Mux, Value

from ...spec.config import FACTOR_BITS, Config
from ...spec.weights import FACTOR_FRACTION
from ..lib.buffers import Ram, RamSize
from ..lib.pipeline import Stage, Timed


def factor_ram(config: Config) -> RamSize:
    """Where a band has several blocks, each row's factor waits here for the later ones."""
    needed = config.group_scales and config.band_blocks > 1
    return RamSize(FACTOR_BITS, config.tile_rows, copies=needed * config.engines)


def factors_of_row(
    m: Module,
    config: Config,
    factors: list[Timed],
    *,
    grouped: Value,
    has_factors: Timed,
    valid: Timed,
    row: Timed,
) -> list[Timed]:
    """`factors` are what the item holds, if it `has_factors`. A plain matrix's are 1."""
    if config.band_blocks > 1:
        (fresh,), ram = factors, Ram.of(m, "factors", factor_ram(config))
        s = Stage.after(m, fresh)
        ram.write(s[valid] & s[has_factors], s[row], s[fresh])
        kept = ram.read(s.wire("row", s[row]))
        s = Stage.after(m, kept)
        factors = [s.wire("factor", Mux(s[has_factors], s[fresh], s[kept]))]
    s = Stage.after(m, *factors)
    return [s.register("factor", Mux(grouped, s[x], 1 << FACTOR_FRACTION)) for x in factors]
