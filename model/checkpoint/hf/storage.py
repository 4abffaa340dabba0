"""What a Hugging Face config.json says of how the projections are stored."""

from enum import Enum, auto

from ....support.errors import InputError
from ..fields import Fields
from .quantised import METHODS, check_layout

_UNQUANTISED = "Use the model's unquantised checkpoint."
_BITNET_KEYS = (
    *("quant_method", "linear_class", "quantization_mode", "offline_quantization"),
    *("modules_to_not_convert", "use_rms_norm", "rms_norm_eps"),
)


class Storage(Enum):
    """How stored projections become real weights."""

    FLOATS = auto()
    PACKED_TIMES_SCALE = auto()
    PACKED_OVER_SCALE = auto()
    LATENT = auto()
    LATENT_BFLOAT16 = auto()


def read_storage(config: Fields, family: str) -> Storage:
    quantization = config.section("quantization_config")
    if quantization.get("quant_method", str, "").lower() in METHODS:
        check_layout(quantization)
        return Storage.FLOATS
    _refuse_other_tools(config, quantization)
    if quantization.values:
        return _bitnet_storage(quantization)
    if family == "1bitllm":
        config.require_neutral("weight_bits", 1)
        config.require_neutral("input_bits", 8)
        return Storage.LATENT
    # Falcon's mark. Its tools round latent weights in bfloat16.
    is_falcon = config.get("is_bitnet_config", bool, False)
    return Storage.LATENT_BFLOAT16 if is_falcon else Storage.FLOATS


def _refuse_other_tools(config: Fields, quantization: Fields) -> None:
    if config.values.get("compression_config"):
        raise config.unsupported("compression_config", _UNQUANTISED)
    method = quantization.get("quant_method", str, "")
    if method not in ("", "bitnet"):
        raise quantization.unsupported("quant_method", _UNQUANTISED)
    # These tools name no method.
    keys = set() if method else quantization.values.keys()
    if config.values.get("quantization") or {"bits", "group_size"} <= keys:
        cause = "the weights are quantised in MLX's layout"
    elif keys & {"load_in_4bit", "load_in_8bit"}:
        cause = "the weights are quantised by bitsandbytes"
    elif keys:
        cause = f"quantization_config has {', '.join(sorted(keys)):.200} but no quant_method"
    else:
        return
    raise InputError(f"{config.origin}: {cause}, which is not supported. {_UNQUANTISED}")


def _bitnet_storage(quantization: Fields) -> Storage:
    quantization.refuse_unknown(_BITNET_KEYS)
    quantization.require_neutral("use_rms_norm", False)
    # An older spelling of autobitlinear, offline.
    quantization.require_neutral("offline_quantization", True)
    is_old = "offline_quantization" in quantization
    default_class = "autobitlinear" if is_old else "bitlinear"
    linear = quantization.choice("linear_class", ("bitlinear", "autobitlinear"), default_class)
    mode = quantization.choice("quantization_mode", ("offline", "online"), "offline")
    if is_old and (linear, mode) != ("autobitlinear", "offline"):
        remedy = f"It contradicts {linear}, {mode}: remove whichever is wrong."
        raise quantization.unsupported("offline_quantization", remedy)

    key = "modules_to_not_convert"
    floats = quantization.items(key, str, ["lm_head"])
    if not all(module.endswith(("lm_head", "embed_tokens")) for module in floats):
        raise quantization.unsupported(key, "Use a model whose projections are all ternary.")
    if linear == "bitlinear":
        return Storage.PACKED_OVER_SCALE
    if mode == "offline":
        return Storage.PACKED_TIMES_SCALE
    if not any(module.endswith("lm_head") for module in floats):
        raise quantization.unsupported(key, "It makes the head ternary; if not meant, add lm_head.")
    return Storage.LATENT
