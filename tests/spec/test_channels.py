"""The map from the core's addresses to its channels."""

from dataclasses import replace

import numpy as np
import pytest
from wide import WIDE

from tercet.spec.channels import StripedMemory, address_of, by_channel, place_of, round_bytes
from tercet.spec.presets import PRESETS

cores = pytest.mark.parametrize(
    "config",
    [
        PRESETS["tiny"],
        WIDE,
        replace(WIDE, engines=1, port_bytes=16, attention_lanes=16),
        PRESETS["ypcb"],
        PRESETS["fk33"],
    ],
    ids=lambda x: f"{x.engines}-{x.channels}",
)


class Channels(StripedMemory):
    def __init__(self, config, size, unit):
        super().__init__(config, unit)
        self.bytes, self.unit = np.zeros((config.channels, size // config.channels), np.uint8), unit

    def read_channel(self, channel, offset, size):
        assert offset % self.unit == size % self.unit == 0
        return self.bytes[channel, offset : offset + size]

    def write_channel(self, channel, offset, data):
        self.read_channel(channel, offset, len(data))[:] = data


@pytest.mark.parametrize(
    ("card", "address", "place"),
    [
        ("ypcb", 2047, (0, 2047)),
        ("ypcb", 2048, (1, 0)),
        ("ypcb", 4096, (0, 2048)),
        ("fk33", 128 + 33, (1, 33)),
        ("fk33", 2048, (4, 0)),
        ("fk33", 2**33 - 1, (31, 2**28 - 1)),
    ],
)
def test_known_places(card, address, place):
    assert place_of(address, PRESETS[card]) == place


@cores
def test_the_maps_agree(config):
    addresses = np.arange(3 * round_bytes(config))
    assert np.array_equal(address_of(*place_of(addresses, config), config), addresses)
    assert np.array_equal(by_channel(addresses, config)[place_of(addresses, config)], addresses)


@cores
@pytest.mark.parametrize("unit", [1, 64])
def test_any_bytes_are_written_and_their_neighbours_kept(config, unit):
    random, size = np.random.default_rng(0), 8 * round_bytes(config)
    memory, expected = Channels(config, size, unit), np.zeros(size, np.uint8)
    for _ in range(40):
        start, stop = sorted(map(int, random.integers(0, size + 1, 2)))
        expected[start:stop] = random.integers(0, 256, stop - start)
        memory.write_memory(start, expected[start:stop].tobytes())
        assert memory.read_memory(start // 2, stop // 2) == expected[start // 2 :][: stop // 2].data
    assert np.array_equal(memory.bytes, by_channel(expected, config))
