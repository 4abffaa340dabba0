"""The rules for attention heads, which every format spells with its own keys."""

from ...support.limits import MAX_HEAD_SIZE, MAX_HEADS, MAX_WIDTH
from .fields import Fields

NO_ATTENTION = {"heads": 0, "kv_heads": 0, "head_size": 0, "rope_frequencies": ()}


def read_heads(
    fields: Fields, heads_key: str, kv_heads_key: str, size_key: str, total_size: int
) -> tuple[int, int, int]:
    """Query heads, KV heads and head size. Heads share `total_size` unless their size is given."""
    heads = fields.count(heads_key, limit=MAX_HEADS)
    kv_heads = fields.count(kv_heads_key, heads)
    if heads % kv_heads:
        raise fields.invalid(kv_heads_key, f"a divisor of the {heads} query heads")
    if size_key in fields:
        size = fields.count(size_key, limit=MAX_HEAD_SIZE)
        if size % 2:
            raise fields.invalid(size_key, "even, for RoPE")
    else:
        size = fields.within("the head size", total_size // heads, MAX_HEAD_SIZE)
        if size % 2 or not size:
            expected = f"a count that splits {total_size} into heads of even size"
            raise fields.invalid(heads_key, expected)
    fields.within(f"{heads_key} times {size_key}", heads * size, MAX_WIDTH)
    return heads, kv_heads, size
