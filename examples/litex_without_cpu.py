"""Tercet in a LiteX SoC with no CPU: an ECPIX-5 that a host drives over Ethernet.

Tercet's sequencer starts the DRAM, and the host levels it when it first connects.
"""

# First, or LiteX would take this clone's rtl/core.py for a CPU and run it.
from tercet.fpga.litex import add_tercet  # isort: skip

import argparse

from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from litex.soc.integration.builder import Builder
from litex_boards.targets import lambdaconcept_ecpix5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--config", default="ecpix5")
parser.add_argument("--output", default="build/litex_without_cpu")
parser.add_argument("--build", action="store_true", help="also run Yosys and nextpnr from PATH")
args = parser.parse_args()

soc = lambdaconcept_ecpix5.BaseSoC(cpu_type=None, with_uart=False, l2_size=0)
pads = soc.platform.request("eth_clocks"), soc.platform.request("eth")
soc.ethphy = LiteEthPHYRGMII(*pads, rx_delay=0)
add_tercet(soc, args.config, ethernet=soc.ethphy, ip="192.168.1.50")
Builder(soc, output_dir=args.output).build(run=args.build)
