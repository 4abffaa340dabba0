"""The core's larger memories, and what they take of an FPGA, without elaborating it."""

from typing import NamedTuple

from amaranth.hdl import Shape

from ...rtl import AttentionUnit, MatmulEngine, VectorUnit, Verifier
from ...rtl.datapath import Datapath
from ...rtl.lib.buffers import RamSize
from ...rtl.recurrent.unit import RecurrentUnit
from ...rtl.shortlist.unit import ShortlistUnit
from ...spec.config import URAM_DEPTH, Config, ceil_div
from ..flow.netlist import Area

_URAM_WIDTH = 72
# The depths and widths that an 18-kbit block RAM can take.
_BLOCK_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))


class _Distributed(NamedTuple):
    """A family's RAM in LUTs."""

    depth: int
    width: int
    luts: int
    cells_per_block: int  # beyond so many, Yosys prefers a block RAM


_DISTRIBUTED = {
    "ecp5": _Distributed(16, 4, 6, 26),
    "gowin": _Distributed(16, 4, 6, 26),
    "xcup": _Distributed(64, 7, 8, 8),
}


class Ram(NamedTuple):
    width: int
    depth: int
    copies: int = 1
    uram: bool = False


def memories(config: Config) -> dict[str, list[Ram]]:
    """By unit. Queues of a few entries count as logic."""
    return {
        "matmul": _declared(MatmulEngine.rams(config)),
        "vector": _declared(VectorUnit.rams(config)),
        "attention": _declared(AttentionUnit.rams(config)),
        "convolution": [],
        "router": [],
        "recurrent": _declared(RecurrentUnit.rams(config)),
        "shortlist": _declared(ShortlistUnit.rams(config)),
        "verify": _declared(Verifier.rams(config)),
        "control": _declared(Datapath.rams(config)),
    }


def memory_area(memory: Ram, family: str) -> Area:
    width, depth, copies, uram = memory
    if uram and family == "xcup":
        # The rows of a deep RAM lie side by side, and may share a URAM.
        return Area(uram=copies * ceil_div(ceil_div(depth, URAM_DEPTH) * width, _URAM_WIDTH))
    blocks = min(ceil_div(depth, rows) * ceil_div(width, bits) for rows, bits in _BLOCK_SHAPES)
    small = _DISTRIBUTED[family]
    banks = ceil_div(depth, small.depth)
    cells = banks * ceil_div(width, small.width)
    if cells > small.cells_per_block * blocks:
        return Area(bram18=copies * blocks)
    return Area(luts=copies * (cells * small.luts + width * (banks * 3 // 4)), ffs=copies * width)


def _declared(rams: list[RamSize]) -> list[Ram]:
    return [Ram(Shape.cast(x.shape).width, x.depth, x.copies, x.uram) for x in rams]
