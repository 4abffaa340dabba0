"""The one small core with four ports that tests simulate. It holds the demo model."""

from dataclasses import replace

from tercet.sim.designs import ZYNQ_CORE, unit_verilog
from tercet.sim.device import SimulatedCore
from tercet.spec.presets import PRESETS

# As on the KV260, a port sustains four fifths of its width, and takes 64 cycles to answer.
KEYS = {"port_bytes": 16, "attention_lanes": 16, "memory_rate": 12.725, "memory_latency": 64}
SMALL = replace(PRESETS["tiny"], **KEYS)
FLAGS = ["--config=tiny", *(f"--set={key}={value}" for key, value in KEYS.items())]


def small_zynq_core():
    return SimulatedCore(SMALL, unit_verilog(ZYNQ_CORE, SMALL))
