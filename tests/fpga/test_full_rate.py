"""DDR3 at 1:4, on a virtual board that takes each placement in turn."""

from contextlib import closing
from dataclasses import replace

import pytest
from small_model import PROMPT, small_model
from stand_in import StandIn

from tercet.fpga.link import memory_setup
from tercet.fpga.link.bus import LinkBus
from tercet.fpga.protocol import PLACEMENTS, Crossing, Placement, Register
from tercet.fpga.targets.board_files import find_board
from tercet.fpga.virtual_board import VirtualBoard
from tercet.host import load
from tercet.spec.config import PRESETS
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


def test_the_host_finds_a_crossing_for_every_placement_and_needs_every_setting(stand_in):
    found = [crossing_for(stand_in, placement) for placement in PLACEMENTS]
    print(*zip(PLACEMENTS, found, strict=True), sep="\n")
    for setting in ("latency", "return_edge", "shift", "send_edge"):
        assert len({getattr(x, setting) for x in found}) > 1, setting


def test_when_none_works_the_error_names_the_slower_preset(stand_in, monkeypatch):
    monkeypatch.setattr(memory_setup, "_lanes_that_read", lambda *arguments: set())
    with pytest.raises(TercetError, match=r"no setting .* --config ecpix5$"):
        crossing_for(stand_in, Placement(apart=0, odd=0, lateness=2))


def test_generation_equals_golden_at_each_placement():
    config = replace(PRESETS["tiny"], port_bytes=16, attention_lanes=16, ddr3_ratio=4, clock_mhz=75)
    expected = load(small_model(), backend="golden", draft=None).generate(PROMPT, max_new=8)
    with VirtualBoard(find_board("ecpix5"), config) as board:
        for board.placement in PLACEMENTS[::3]:
            board.reset()
            with load(small_model(), port=board.port) as runner:
                assert runner.generate(PROMPT, max_new=8).tokens == expected.tokens
