"""Where a core lies on a KV260: what the kit and the virtual board agree on."""

from ...spec.config import Config, round_up

# Of the UIO device, and of its buffer.
DEVICE_NAME = "tercet"
REGISTERS = 0xA000_0000  # the first address of M_AXI_HPM0_FPD
# The upper 2 GiB start at 32 GiB. Linux cannot give all of them away, so it keeps both ends.
MEMORY_BASE = 0x8_0800_0000
_MOST_MEMORY = 1792 << 20
_POOL_UNIT = 16 << 20  # a multiple of what any kernel aligns its contiguous pools to


def reserved_bytes(config: Config) -> int:
    return min(round_up(config.memory_bytes, _POOL_UNIT), _MOST_MEMORY)
