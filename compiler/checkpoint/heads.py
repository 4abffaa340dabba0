"""The rules for attention heads, which every format spells with its own keys."""

from .fields import Fields

# Far above any real model, so that a damaged setting causes no large allocation.
_LARGEST_HEAD = 4096


def read_heads(
    fields: Fields, heads_key: str, kv_heads_key: str, size_key: str, total_size: int
) -> tuple[int, int, int]:
    """Query heads, KV heads and head size. Heads share `total_size` unless their size is given."""
    heads = fields.count(heads_key)
    kv_heads = fields.count(kv_heads_key, heads)
    if heads % kv_heads:
        raise fields.invalid(kv_heads_key, f"a divisor of the {heads} query heads")
    if size_key in fields:
        size = fields.count(size_key, limit=_LARGEST_HEAD)
        if size % 2:
            raise fields.invalid(size_key, "even, for RoPE")
    else:
        size = total_size // heads
        if size % 2 or not 0 < size <= _LARGEST_HEAD:
            expected = f"a count that splits {total_size} into heads of even size up to 4,096"
            raise fields.invalid(heads_key, expected)
    return heads, kv_heads, size
