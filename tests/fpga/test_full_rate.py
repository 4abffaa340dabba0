"""DDR3 at 1:4, on a virtual board that takes each placement in turn."""

import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
from conftest import KEY
from stand_in import At, StandIn
from test_system import READ, run

from tercet.fpga.link import memory_setup
from tercet.fpga.link.bus import LinkBus
from tercet.fpga.litex.virtual import virtual_board
from tercet.fpga.litex_description import describe
from tercet.fpga.protocol import PLACEMENTS, Crossing, Placement, Register
from tercet.fpga.targets.board_files import find_board
from tercet.fpga.virtual_board import VirtualBoard
from tercet.host import load
from tercet.spec.presets import PRESETS
from tercet.support.errors import TercetError

pytestmark = pytest.mark.long
FAST = PRESETS["ecpix5-ddr600"]


@pytest.fixture(scope="module")
def stand_in():
    with VirtualBoard(find_board("ecpix5"), FAST, core=StandIn) as board:
        yield board


def crossing_for(board, placement):
    board.placement = placement
    board.reset()
    with closing(LinkBus(board.port)) as bus:
        return Crossing.unpack(bus.read_registers(Register.CROSSING, 1)[0])


@pytest.fixture(scope="module")
def settings(stand_in):
    """The names and values that the host finds, for each placement."""
    return {x: set(vars(crossing_for(stand_in, x)).items()) for x in PLACEMENTS}


def test_the_host_finds_a_crossing_for_every_placement_and_needs_every_setting(settings):
    values = Counter(name for name, _ in set().union(*settings.values()))
    assert all(values[name] > 1 for name in ("latency", "return_edge", "shift", "send_edge"))


def test_when_none_works_the_error_names_the_slower_preset(stand_in, monkeypatch):
    monkeypatch.setattr(memory_setup, "_lanes_that_read", lambda *arguments: set())
    with pytest.raises(TercetError, match=r"no setting .* --config ecpix5$"):
        crossing_for(stand_in, Placement(apart=0, odd=0, lateness=2))


@pytest.mark.parametrize("name", ["ecpix5-ddr600", "trellisboard-ddr600"])
def test_the_preset_has_its_controllers_rate(name):
    config, size = PRESETS[name], 1 << 20
    target = describe(f"litex:{'lambdaconcept_ecpix5' if config is FAST else 'trellisboard'}")
    with (
        virtual_board(target, config, "ethernet", 2, StandIn, KEY) as board,
        closing(LinkBus(board.port)) as bus,
    ):
        bursts = size // (config.burst_beats * config.port_bytes)
        rate = size / run(bus, READ, 0, bursts, config.burst_beats)[At.CYCLES]
        latency = min(run(bus, READ, 0, 1, 1)[At.CYCLES] for _ in range(5))
        bus.write_memory(4099, written := random.Random(0).randbytes(1001))
        assert bus.read_memory(4099, len(written)) == written
    print(f"\n{name}: {rate:.3f} bytes a cycle; {latency} cycles to read from an open row")
    assert config.memory_rate <= rate <= config.port_bytes
    assert latency <= config.memory_latency


def test_the_demo_model_equals_golden_at_every_value_of_each_setting(settings):
    config = replace(PRESETS["tiny"], port_bytes=16, attention_lanes=16, ddr3_ratio=4, clock_mhz=75)
    expected = load(backend="golden").generate("ROMEO:", max_new=4).tokens
    untried = set().union(*settings.values())
    with VirtualBoard(find_board("ecpix5"), config) as board:
        while untried:
            placement = max(PLACEMENTS, key=lambda x: len(settings[x] & untried))
            assert set(vars(crossing_for(board, placement)).items()) == settings[placement]
            untried -= settings[placement]
            with load(backend="board", port=board.port) as runner:
                assert runner.generate("ROMEO:", max_new=4).tokens == expected
