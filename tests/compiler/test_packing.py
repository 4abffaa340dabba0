"""Packed weights, against bytes worked out from the format and against an independent decoder."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import CONFIG, compile_model, dense
from families import FAMILIES
from weight_decoder import Reader, stored_matrices

from tercet.compiler.rounding.planes import rotation_for, round_rows
from tercet.spec.isa import Matmul
from tercet.spec.weights import covering, decode_planes, pack_matrix, unpack_tile

table_groups = pytest.mark.parametrize("group", [1, 3, 5])


def config_for(group, port=2):
    return replace(CONFIG, table_group=group, port_bytes=port, memory_rate=1, attention_lanes=32)


@pytest.mark.parametrize(
    ("group", "planes", "row", "beats"),
    [
        (5, 1, [1, 0, -1, -1, 1, -1], [2 + 3 + 162, 3 + 9 + 27 + 81]),
        (5, 2, [2, -4], [2 + 0 + 117, 121, 0 + 0 + 117, 121]),  # 2 = 3 - 1, and -4 = -3 - 1
        (3, 1, [1, 0, -1, -1, 1, 1], [0b000_00101, 0b0_01101_11]),  # codes 5, 24 and 13
        (1, 1, [1, 0, -1, 1, -1], [0b10_00_01_10, 0b01_01_01_00]),
    ],
)
def test_known_bytes(group, planes, row, beats):
    op = covering(Matmul(rows=1, tile_rows=1, planes=planes), len(row), config_for(group))
    assert pack_matrix(np.array([row], np.int8), op, config_for(group)).tolist() == beats


@table_groups
@pytest.mark.parametrize("port", [2, 8, 64])
@pytest.mark.parametrize("planes", [1, 2, 3, 4, 5])
def test_tiles(group, port, planes):
    config, limit = config_for(group, port), 3**planes // 2
    columns = 2 * config.block_columns + 1
    weights = np.random.default_rng(0).integers(-limit, limit + 1, (7, columns), dtype=np.int8)
    weights[0], weights[1] = limit, -limit
    op = covering(Matmul(rows=7, tile_rows=7, planes=planes), columns, config)
    packed = pack_matrix(weights, op, config)
    decoded = Reader(packed.tobytes(), 0, config).plain_tile(7, op)
    assert np.array_equal(decoded[:, :columns], weights) and not decoded[:, columns:].any()
    assert np.array_equal(
        decode_planes(unpack_tile(packed[None], 7, op, config)[0], group), decoded
    )


@table_groups
@pytest.mark.parametrize("port", [2, 4, 16, 32, 64, 128])
def test_groups_and_their_factors(group, port):
    config, random = config_for(group, port), np.random.default_rng(0)
    trits, factors = (
        random.integers(-1, 2, (16, 384), np.int8),
        random.integers(0, 30000, (16, 3), np.uint16),
    )
    op = covering(Matmul(rows=16, tile_rows=16, planes=1, grouped=True), 384, config)
    packed = pack_matrix(trits, op, config, factors)
    decoded = Reader(packed.tobytes(), 0, config).grouped_tile(16, op)
    assert np.array_equal(decoded, trits * (factors / 256).repeat(128, axis=1))
    assert np.array_equal(unpack_tile(packed[None], 16, op, config)[1], factors)
    assert group != 5 or len(packed) - 28 * factors.size < port


@table_groups
def test_an_image_of_many_tiles_holds_the_trits(group):
    model = FAMILIES["trilm"].open()
    stored = stored_matrices(compile_model(model, replace(config_for(group, 8), tile_rows=37)))
    for role, matrix in model.layers[0].projections.items():
        assert np.array_equal(stored[0, role][0], matrix.ternary().trits)


@pytest.mark.parametrize("trim_tables", [False, True])
def test_engines_take_the_rows_in_turn_from_their_own_stripes(trim_tables):
    one = replace(config_for(5, 32), trim_tables=trim_tables, tile_rows=16)
    wide = replace(one, engines=4, channels=8)
    weights = np.random.default_rng(0).integers(-4, 5, (200, 300), dtype=np.int8)

    def packed(rows, config):
        op = covering(Matmul(rows=len(rows), tile_rows=16, planes=2), 300, config)
        return pack_matrix(rows, op, config)

    stripes = packed(weights, wide).reshape(-1, 4, 16 * 32)
    for engine in range(4):
        alone = packed(weights[engine::4], one)
        assert np.array_equal(stripes[:, engine].ravel()[: len(alone)], alone)


@table_groups
def test_planes_hold_the_weights_once_the_rotation_is_undone(group):
    model = FAMILIES["llama"].open()
    stored = stored_matrices(compile_model(model, config_for(group, 8), planes=5))
    for role, matrix in model.layers[0].projections.items():
        size = 64 if matrix.shape[1] % 64 == 0 else 32
        signs = [[(-1) ** (i & j).bit_count() for i in range(size)] for j in range(size)]
        weights = (stored[0, role][1].reshape(-1, size) @ signs).reshape(matrix.shape)
        assert np.linalg.norm(weights - dense(matrix)) < 0.01 * np.linalg.norm(dense(matrix))


def test_the_rotation_is_the_largest_that_divides():
    assert [1 << rotation_for(size) for size in (2, 96, 100, 576, 4096)] == [2, 32, 4, 64, 64]


@pytest.mark.parametrize(("planes", "best"), [(1, 0.1902), (2, 0.0307)])
def test_rounding_is_as_good_as_the_best_uniform_quantiser_of_a_gaussian(planes, best):
    weights = np.random.default_rng(0).standard_normal((64, 1024), np.float32)
    integers, scales = round_rows(weights, planes)
    assert np.square(weights - integers * scales[:, None]).mean() < 1.02 * best


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [0, 1e-20, 1e30])
def test_rows_of_any_size(size):
    weights = np.linspace(-size, size, 64, dtype=np.float32)[None]
    integers, scales = round_rows(weights, 5)
    assert np.abs(integers * scales[:, None] - weights).max() <= size / 50
