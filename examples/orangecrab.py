"""A board file: the OrangeCrab r0.2 85F. `tercet build examples/orangecrab.py` builds it.

The board has no USB serial chip, so connect one at 3.3 V: its TX to pin 0, and its RX to pin 1.
"""

from amaranth import build
from amaranth_boards.orangecrab_r0_2 import OrangeCrabR0_2_85FPlatform
from amaranth_boards.resources import UARTResource

from tercet.fpga.board import Area, Board, DramChip, Pins
from tercet.host import load_config

# By LiteDRAM's names. amaranth-boards has other pins for the banks and strobes, one of them an
# LED's. These are the ones that litex-boards uses.
DRAM_PINS = {
    "a": "C4 D2 D3 A3 A4 D4 C3 B2 B1 D1 A7 C2 B6 C1 A2 C7",
    "ba": "D6 B7 A6",
    "ras_n": "C12",
    "cas_n": "D13",
    "we_n": "B12",
    "cs_n": "A12",
    "dm": "D16 G16",
    "dq": "C17 D15 B17 C16 A15 B13 A17 A13 F17 F16 G15 F15 J16 C18 H16 F18",
    "dqs_p": "B15 G18",
    "clk_p": "J18",
    "cke": "D18",
    "odt": "C13",
    "reset_n": "L18",
}
DRAM_ATTRIBUTES = {
    "dq": {"TERMINATION": "OFF"},
    "dqs_p": {"IO_TYPE": "SSTL135D_I", "TERMINATION": "OFF", "DIFFRESISTOR": "100"},
    "clk_p": {"IO_TYPE": "SSTL135D_I"},
}


def platform():
    board = OrangeCrabR0_2_85FPlatform()
    dram = [
        build.Subsignal(name, build.Pins(pins), build.Attrs(**DRAM_ATTRIBUTES.get(name, {})))
        for name, pins in DRAM_PINS.items()
    ]
    board.add_resources(
        [
            build.Resource("dram", 0, *dram, build.Attrs(IO_TYPE="SSTL135_I", SLEWRATE="FAST")),
            UARTResource(0, rx="0", tx="1", conn=("io", 0), attrs=build.Attrs(IO_TYPE="LVCMOS33")),
        ]
    )
    return board


def pins(platform):
    names = ("uart", "dram", "rgb_led", "ddr3_pseudo_power")
    uart, dram, led, power = (platform.request(name, dir="-") for name in names)
    return Pins(
        crystal=platform.request("clk", dir="-"),
        reset=platform.request("button", dir="-"),
        rx=uart.rx,
        tx=uart.tx,
        leds=[led.b, led.g, led.r],
        dram={name: getattr(dram, name).io for name in DRAM_PINS},
        # Spare pins that help to supply the DRAM's bank. The first six are active low.
        held_low=[power.vcc_virtual, power.gnd_virtual],
    )


BOARD = Board(
    name="orangecrab",
    config=load_config("ecpix5", {"clock_mhz": 64}),
    family="ecp5",
    capacity=Area(luts=83_640, ffs=83_640, bram18=208, dsps=156),
    platform=platform,
    pins=pins,
    crystal_mhz=48,
    dram=DramChip(
        part="MT41K256M16",  # boards are also made with smaller chips
        ddr3=True,
        data_bits=16,
        bytes=512 << 20,
        phy_options={"dm_remapping": {0: 1, 1: 0}, "cmd_delay": 100},
        termination=False,
    ),
    fastest_baud=3_000_000,
    loader_name="orangeCrab",
)
