"""What one more node costs. It is an estimate from sizes, so every backend drafts alike."""

from ...compiler.image import Image
from ...spec.config import Config, ceil_div


class PassCost:
    """Estimates the cycles of a pass with the head."""

    def __init__(self, image: Image, config: Config) -> None:
        shape = image.architecture
        self._config = config
        beat_cycles = config.port_bytes / config.memory_rate
        # However many nodes there are, a block of columns lasts as long as its weights take to
        # arrive, or as the next block's tables take to fill.
        self._weight_cycles = sum(
            ceil_div(x.columns, config.block_columns)
            * max(x.rows * x.planes * beat_cycles, config.fill_cycles)
            for x in image.matrices
        )
        # Per turn of the vector lanes: the inputs to quantise, which no weights can overlap.
        queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        self._turn_cycles = shape.layers * (2 * shape.hidden + shape.ffn + 2 * queries + 2 * keys)
        # Per position: the keys and values to read, and each node's products with them.
        self._read_cycles = (image.useful_bytes(1) - image.useful_bytes(0)) / config.memory_rate
        row_cycles = ceil_div(shape.head_size, config.attention_lanes)
        self._attention_cycles = shape.layers * shape.heads * 2 * row_cycles

    def __call__(self, context: int, nodes: int) -> float:
        turns = ceil_div(nodes, self._config.vector_lanes)
        per_position = max(self._read_cycles, nodes * self._attention_cycles)
        return self._weight_cycles + turns * self._turn_cycles + (context + nodes) * per_position
