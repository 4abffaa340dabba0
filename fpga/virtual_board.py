"""A board's system under Verilator, with its UART pins on a pseudo-terminal."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..rtl.core import Core
from ..rtl.lib.convert import to_verilog
from ..sim.verilog import cached_verilog
from ..spec.config import Config
from .board import Board
from .gateware.dram import Dram, dram_verilog
from .gateware.system import System
from .simulation import FASTEST_CYCLES_PER_BIT, TOP, SerialSimulation, check_divisor


class VirtualBoard(SerialSimulation):
    """`core` makes the core from `config`; the default is the board's own."""

    def __init__(
        self,
        board: Board,
        config: Config | None = None,
        cycles_per_bit: int = FASTEST_CYCLES_PER_BIT,
        core: Callable[[Config], Any] | None = None,
    ) -> None:
        config = config or board.config
        board.check(config)
        check_divisor(cycles_per_bit)
        verilog = _verilog(board, config, cycles_per_bit, core or board.core)
        super().__init__(verilog, cycles_per_bit, crossed=config.ddr3_ratio == 4)


def _verilog(board: Board, config: Config, cycles_per_bit: int, core: Callable) -> str:
    chip = replace(board.dram, bytes=_simulated_bytes(board))

    def system() -> System:
        dram = Dram(chip, config, attached=None)
        return System(board.name, core(config), dram, cycles_per_bit)

    # The cache knows only Tercet's own sources.
    if getattr(core, "__module__", "").startswith(Core.__module__.partition(".")[0] + "."):
        key = repr((board.name, core, chip, config, cycles_per_bit))
        verilog = cached_verilog(system, TOP, key, ["fpga/simulation.py", "fpga/boards/*.py"])
    else:
        verilog = to_verilog(system(), TOP)
    return verilog + dram_verilog(chip, config, attached=None)


def _simulated_bytes(board: Board) -> int:
    from .gateware.litedram_core import part_of, simulated_bytes  # slow to import

    return simulated_bytes(part_of(board.dram), board.dram.data_bits, board.dram.bytes)
