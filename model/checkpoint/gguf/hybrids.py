"""The blocks of each hybrid family, from a GGUF file's settings, as fields of `Architecture`."""

from collections.abc import Callable

from .. import mixtures
from ..fields import Fields
from ..hf.layers import for_each_layer
from ..mixers import read_taps, state_fields

Blocks = Callable[[Fields, str, int], dict]  # takes the architecture's name and its layers


def all_attention(settings: Fields, name: str, layers: int) -> dict:
    return {}


def lfm2(settings: Fields, name: str, layers: int) -> dict:
    taps = read_taps(settings, f"{name}.shortconv.l_cache")
    return {"mixers": _without_kv_heads(settings, name, layers, "conv"), "taps": taps}


def lfm2_moe(settings: Fields, name: str, layers: int) -> dict:
    return lfm2(settings, name, layers) | mixtures.in_gguf(settings, name, layers)


def qwen3_5(settings: Fields, name: str, layers: int) -> dict:
    period = settings.count(f"{name}.full_attention_interval", 4)
    mixers = tuple("delta" if (layer + 1) % period else "attention" for layer in range(layers))
    return {"mixers": mixers, **_state(settings, name)}


def mamba2(settings: Fields, name: str, layers: int) -> dict:
    return {"mixers": ("mamba",) * layers, "ffn": 0, "conv_bias": True, **_state(settings, name)}


def granite4(settings: Fields, name: str, layers: int) -> dict:
    mixers = _without_kv_heads(settings, name, layers, "mamba")
    own = {"conv_bias": True, **_state(settings, name)} if "mamba" in mixers else {}
    return {"mixers": mixers, **own, **mixtures.in_gguf(settings, name, layers)}


def _without_kv_heads(settings: Fields, name: str, layers: int, mixer: str) -> tuple[str, ...]:
    key = f"{name}.attention.head_count_kv"
    if not isinstance(settings.values.get(key), list):
        return ("attention" if settings.index(key) else mixer,) * layers
    return tuple("attention" if x else mixer for x in for_each_layer(settings, key, int, layers))


def _state(settings: Fields, name: str) -> dict:
    keys = "group_count", "time_step_rank", "state_size", "inner_size"
    key_heads, heads, key_size, width = (settings.count(f"{name}.ssm.{key}") for key in keys)
    fields = state_fields(settings, key_heads, heads, (key_size, width // heads))
    return {"taps": read_taps(settings, f"{name}.ssm.conv_kernel"), **fields}
