from contextlib import closing

import numpy as np
import pytest

from tercet.fpga.link.bus import LinkBus
from tercet.fpga.link.coprocessor import MatmulCoprocessor
from tercet.fpga.targets.board_files import find_board
from tercet.fpga.virtual_board import VirtualBoard
from tercet.host import load
from tercet.support.errors import InputError, TercetError

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def port():
    with VirtualBoard(find_board("tangnano20k")) as board:
        yield board.port


@pytest.fixture
def engine(port):
    with closing(LinkBus(port)) as bus:
        yield MatmulCoprocessor(bus)


@pytest.mark.parametrize(
    ("tokens", "rows", "columns", "planes"), [(1, 1, 1, 1), (4, 600, 47, 1), (3, 9, 512, 5)]
)
def test_products_are_exact(engine, tokens, rows, columns, planes):
    dice, limit = np.random.default_rng(rows), 3**planes // 2
    weights = dice.integers(-limit, limit, (rows, columns), endpoint=True)
    vectors = dice.integers(-127, 127, (tokens, columns), endpoint=True)
    weights[0], vectors[0] = limit, -127
    assert np.array_equal(engine.multiply(weights, vectors, planes), vectors @ weights.T)


@pytest.mark.parametrize(
    ("weights", "vectors", "cause"),
    [([[2]], [[1]], "from -1 to 1"), ([[1]], [[1]] * 9, "at most"), ([[1]], [[1, 2]], "columns")],
)
def test_bad_operands_are_named(engine, weights, vectors, cause):
    with pytest.raises(InputError, match=cause):
        engine.multiply(weights, vectors)


def test_it_is_not_taken_for_a_core(port):
    with pytest.raises(TercetError, match="only the matmul engine"):
        load(backend="board", port=port)
