"""openFPGALoader's names for the targets that Tercet takes to a bitstream."""

from typing import Any

from litex.build.openfpgaloader import OpenFPGALoader

# By target and the start of its device's name. Several are revisions, and are tried in turn.
_NAMES = {
    ("alchitry_au", "xc7a35"): ("alchitry_au",),
    ("alchitry_au", "xc7a100"): ("alchitry_au_plus",),
    ("digilent_arty", "xc7a35"): ("arty_a7_35t",),
    ("digilent_arty", "xc7a100"): ("arty_a7_100t",),
    ("digilent_arty_s7", "xc7s25"): ("arty_s7_25",),
    ("digilent_arty_s7", "xc7s50"): ("arty_s7_50",),
    ("digilent_nexys4ddr", ""): ("nexys_a7_100",),
    ("digilent_nexys_video", ""): ("nexysVideo",),
    ("gsd_orangecrab", ""): ("orangeCrab",),
    ("lambdaconcept_ecpix5", ""): ("ecpix5", "ecpix5_r03"),
    ("machdyne_konfekt", ""): ("LD-KONFEKT",),
    ("machdyne_schoko", ""): ("LD-SCHOKO",),
    ("numato_mimas_a7", ""): ("mimas_a7",),
    ("qmtech_xc7k325t", ""): ("qmtechKintex7",),
    ("radiona_ulx3s", ""): ("ulx3s",),
    ("sqrl_acorn", "xc7a200"): ("acornCle215",),
    ("xilinx_ac701", ""): ("ac701",),
}


def loader_names(target: str, platform: Any) -> tuple[str, ...]:
    for (name, device), names in _NAMES.items():
        if name == target and platform.device.startswith(device):
            return names
    try:
        programmer = platform.create_programmer()
    except Exception:  # many have none, and some a broken one
        return ()
    command = programmer.cmd if isinstance(programmer, OpenFPGALoader) else []
    return (command[command.index("--board") + 1],) if "--board" in command else ()
