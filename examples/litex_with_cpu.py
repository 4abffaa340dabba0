"""Tercet beside a VexRiscv: a Genesys 2, whose DRAM only LiteX's BIOS can start.

The CPU keeps the lower half of the DRAM, and has the core's registers and its interrupt. A host can
drive the core over Ethernet once the BIOS has tested the memory.
"""

# First, or LiteX would take this clone's rtl/core.py for a CPU and run it.
from tercet.fpga.litex import add_tercet  # isort: skip

import argparse

from liteeth.phy.s7rgmii import LiteEthPHYRGMII
from litex.soc.integration.builder import Builder
from litex_boards.targets import digilent_genesys2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--config", default="trellisboard")
parser.add_argument("--output", default="build/litex_with_cpu")
parser.add_argument("--build", action="store_true", help="also compile the BIOS and run Vivado")
args = parser.parse_args()

soc = digilent_genesys2.BaseSoC(cpu_type="vexriscv", integrated_rom_size=128 << 10)
soc.ethphy = LiteEthPHYRGMII(soc.platform.request("eth_clocks"), soc.platform.request("eth"))
add_tercet(soc, args.config, ethernet=soc.ethphy, offset=soc.bus.regions["main_ram"].size // 2)
Builder(soc, output_dir=args.output, compile_software=args.build).build(run=args.build)
