"""What Yosys's cells cost in each FPGA family, and which of them a signal passes straight through.

Cell types are matched by regular expressions.
"""

from dataclasses import dataclass, replace

from ...support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ChipFamily:
    command: str  # Yosys's synthesis script
    out_of_context: str  # its options for a design whose ports are not pins
    # The script stops before its `autoname` step, which is slow and hides names; `finish` does
    # what else remains of that part.
    stop_at: str = "check"
    finish: tuple[str, ...] = ()
    # A step of the script, the step after it, and another script whose step takes its place.
    borrowed: tuple[str, str, str] | None = None
    costs: dict[str, tuple[str, float]]  # the field of Area that a cell adds to, and how much
    # For cells that are not registers: the inputs that reach the outputs within a cycle, and how
    # many LUT levels each adds. A carry chain counts only where a signal enters it.
    levels: dict[str, dict[str, int]]

    def script(self, options: str) -> list[str]:
        own = f"{self.command} {options} -run "
        if not self.borrowed:
            return [f"{own}:{self.stop_at}", *self.finish]
        step, after, other = self.borrowed
        parts = f"{own}:{step}", f"{other} -run {step}:{after}", f"{own}{after}:{self.stop_at}"
        return [*parts, *self.finish]


# The core has flip-flops to spare, so shorter delay lines stay out of the LUTs. The kit gives
# Vivado the same value.
SHORTEST_SHIFT_REGISTER = 32
_XCUP = ChipFamily(
    command="synth_xilinx -family xcup -uram -flatten -nosrl",
    out_of_context="-noiopad -noclkbuf",
    finish=(
        f"xilinx_srl -fixed -minlen {SHORTEST_SHIFT_REGISTER}",
        "techmap -map +/xilinx/cells_map.v",
        "clean",
    ),
    # Yosys fills a multiplier's own adder and registers only for the 7 series. Its DSP48E1 is
    # a subset of the DSP48E2, so the count is the same.
    borrowed=("map_dsp", "coarse", "synth_xilinx -family xc7"),
    costs={
        "LUT[1-6]|INV|SRLC?(16|32)E|RAM(32|64)X1S": ("luts", 1),
        "RAM(32|64)X1D|RAM128X1S": ("luts", 2),
        "RAM(32|64)M|RAM128X1D|RAM256X1S": ("luts", 4),
        "RAM32M16|RAM64M8|RAM256X1D|RAM512X1S|RAM32X16DR8|RAM64X8SW": ("luts", 8),
        "FD[RSCP]E": ("ffs", 1),
        "RAMB18E[12]": ("bram18", 1),
        "RAMB36E[12]": ("bram18", 2),
        "URAM288": ("uram", 1),
        "DSP48E1": ("dsps", 1),
    },
    levels={
        "LUT[1-6]|INV": {".*": 1},
        "MUXF.|CARRY.|DSP48E1": {".*": 0},
        r"RAM\d.*|SRL.*": {"A[0-9]?|ADDR[A-G]|DPRA[0-9]?": 1},
    },
)
FAMILIES = {
    "ecp5": ChipFamily(
        # Wide LUTs are made of up to eight LUT4s, and cost more area than they save time.
        command="synth_ecp5 -nowidelut",
        out_of_context="",
        costs={
            "LUT4": ("luts", 1),
            "CCU2C": ("luts", 2),
            "TRELLIS_DPR16X4": ("luts", 6),
            "TRELLIS_FF": ("ffs", 1),
            "DP16KD|PDPW16KD": ("bram18", 1),
            "MULT18X18D": ("dsps", 1),
        },
        levels={
            "LUT4": {".*": 1},
            "PFUMX|L6MUX21|MULT18X18D": {".*": 0},
            "CCU2C": {"CIN": 0, "[A-D][01]": 1},
            "TRELLIS_DPR16X4": {"RAD": 1},
        },
    ),
    "ice40": ChipFamily(
        command="synth_ice40 -dsp",
        out_of_context="",
        costs={
            "SB_LUT4": ("luts", 1),  # a carry shares the cell of its LUT
            "SB_DFF.*": ("ffs", 1),
            "SB_RAM40_4K.*": ("bram18", 0.25),
            "SB_MAC16": ("dsps", 1),
        },
        levels={"SB_LUT4": {".*": 1}, "SB_CARRY|SB_MAC16": {".*": 0}},
    ),
    "gowin": ChipFamily(
        command="synth_gowin -family gw2a -nowidelut",
        out_of_context="-noiopads",
        stop_at="map_cells",
        finish=(
            "techmap -map +/gowin/cells_map.v",
            "opt_lut_ins -tech gowin",
            "hilomap -singleton -hicell VCC V -locell GND G",
            "clean",
        ),
        costs={
            "LUT[1-4]|ALU": ("luts", 1),
            "RAM16S.*": ("luts", 6),
            "DFF.*": ("ffs", 1),
            "(SP|SDP|DP)(X9)?B?|pROM(X9)?": ("bram18", 1),
            "MULT9X9": ("dsps", 0.5),
            "MULT18X18": ("dsps", 1),
            "MULT36X36": ("dsps", 4),
        },
        levels={
            "LUT[1-4]": {".*": 1},
            "MUX2_LUT.|MULT.*": {".*": 0},
            "ALU": {"CIN": 0, "I[013]": 1},
            "RAM16S.*": {"R?AD": 1},
        },
    ),
    "xcup": _XCUP,
    "xc7": replace(_XCUP, command="synth_xilinx -family xc7 -flatten", finish=(), borrowed=None),
}


def find_family(name: str) -> ChipFamily:
    if name not in FAMILIES:
        raise InputError(f"unknown FPGA family {name!r}: choose one of {', '.join(FAMILIES)}")
    return FAMILIES[name]
