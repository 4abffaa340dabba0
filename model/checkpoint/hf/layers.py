"""What a config.json lets differ from layer to layer: sliding windows, and RoPE."""

from collections.abc import Callable, Sequence

from ..fields import Fields
from ..rope import Rope

# Both take the number of layers, and answer for each. A window of 0 is none.
Windows = Callable[[Fields, int], list[int]]
Ropes = Callable[[Fields, int, Callable[[Fields], Rope]], list[Rope]]

_FULL, _SLIDING = ("full_attention", "attention"), "sliding_attention"


def all_but_each(period: int, layers: int) -> list[bool]:
    """False for the last layer of each period. With a period of 0 there is no such layer."""
    return [not period or (layer + 1) % period != 0 for layer in range(layers)]


def for_each_layer(fields: Fields, key: str, kind: type, layers: int) -> list:
    if len(values := fields.items(key, kind)) != layers:
        raise fields.invalid(key, f"as long as the model's {layers} layers")
    return values


def no_windows(config: Fields, layers: int) -> list[int]:
    # transformers shortens these models' caches, but not their attention to a prompt.
    remedy = 'If the model is a Mistral, set model_type to "mistral"; if not, remove the key.'
    if set(config.items("layer_types", str, [])) - set(_FULL):
        raise config.unsupported("layer_types", remedy)
    context = config.count("max_position_embeddings")
    if config.count("sliding_window", context) < context:
        raise config.unsupported("sliding_window", remedy)
    return [0] * layers


def phi_windows(config: Fields, layers: int) -> list[int]:
    if config.items("layer_types", str, []):
        return no_windows(config, layers)
    return [_window(config)] * layers


def mistral_windows(config: Fields, layers: int) -> list[int]:
    return _windows(config, _window(config), [True] * layers)


def qwen_windows(config: Fields, layers: int) -> list[int]:
    window = _switched_window(config)
    first = config.index("max_window_layers", 28) if window else 0
    return _windows(config, window, [layer >= first for layer in range(layers)])


def qwen_moe_windows(config: Fields, layers: int) -> list[int]:
    return [_switched_window(config)] * layers


def smollm_windows(config: Fields, layers: int) -> list[int]:
    return _windows(config, _switched_window(config), [not x for x in _turning(config, layers)])


def gemma_windows(config: Fields, layers: int) -> list[int]:
    return _windows(config, _window(config), _gemma_pattern(config, layers))


def lfm_windows(config: Fields, layers: int) -> list[int]:
    return _windows(config, _window(config), _lfm_pattern(layers))


def one_rope(config: Fields, layers: int, read: Callable[[Fields], Rope]) -> list[Rope]:
    return [read(config)] * layers


def smollm_ropes(config: Fields, layers: int, read: Callable[[Fields], Rope]) -> list[Rope]:
    rope = read(config)
    return [rope if turns else rope.stopped() for turns in _turning(config, layers)]


def granite_ropes(config: Fields, layers: int, read: Callable[[Fields], Rope]) -> list[Rope]:
    turns = config.get("position_embedding_type", str, "") == "rope"
    return [read(config) if turns else read(config).stopped()] * layers


def lfm_ropes(config: Fields, layers: int, read: Callable[[Fields], Rope]) -> list[Rope]:
    return _two_ropes(config, _lfm_pattern(layers), read)


def gemma_ropes(config: Fields, layers: int, read: Callable[[Fields], Rope]) -> list[Rope]:
    return _two_ropes(config, _gemma_pattern(config, layers), read)


def _two_ropes(config: Fields, usual: list[bool], read: Callable[[Fields], Rope]) -> list[Rope]:
    """Older files have keys for the sliding layers, and scale only the others."""
    blocks = config.section("rope_parameters")
    blocks.refuse_unknown([_FULL[0], _SLIDING])

    def read_kind(kind: str, theta: float, scaling: dict) -> Rope:
        block = blocks.get(kind, dict, {}) | scaling
        own = {"rope_theta": theta, "rope_parameters": block, "rope_scaling": None}
        return read(Fields(config.origin, {**config.values, **own}))

    full = read_kind(_FULL[0], config.positive("rope_theta"), config.get("rope_scaling", dict, {}))
    local = read_kind(_SLIDING, config.positive("rope_local_base_freq", 10_000), {})
    return [local if x else full for x in _sliding(config, usual)]


def _lfm_pattern(layers: int) -> list[bool]:
    return [layer > 0 and layer % 4 == 0 for layer in range(layers)]


def _gemma_pattern(config: Fields, layers: int) -> list[bool]:
    return all_but_each(config.count("sliding_window_pattern", 6), layers)


def _turning(config: Fields, layers: int) -> list[bool]:
    """Despite its name, the list has a 1 for each layer with RoPE."""
    if "no_rope_layers" in config:
        return [bool(x) for x in for_each_layer(config, "no_rope_layers", int, layers)]
    return all_but_each(config.count("no_rope_layer_interval", 4), layers)


def _window(config: Fields) -> int:
    return config.count("sliding_window") if "sliding_window" in config else 0


def _switched_window(config: Fields) -> int:
    """Most of these configs name a window and then switch it off."""
    return _window(config) if config.get("use_sliding_window", bool, False) else 0


def _windows(config: Fields, window: int, usual: Sequence[bool]) -> list[int]:
    sliding = _sliding(config, usual)
    if "layer_types" in config and any(sliding) and not window:
        raise config.unsupported("layer_types", "Set sliding_window and use_sliding_window too.")
    return [window * slides for slides in sliding]


def _sliding(config: Fields, usual: Sequence[bool]) -> Sequence[bool]:
    """layer_types overrules a family's usual pattern."""
    if "layer_types" not in config:
        return usual
    if set(config.items("layer_types", str)) - {*_FULL, _SLIDING}:
        raise config.unsupported("layer_types", f"Use a model with {_FULL[0]} and {_SLIDING} only.")
    return [x == _SLIDING for x in for_each_layer(config, "layer_types", str, len(usual))]
