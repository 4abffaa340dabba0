"""A PEFT LoRA, merged into a checkpoint's matrices as they are read."""

import math
import re
from collections.abc import Mapping

import numpy as np

from ....spec.numbers import Floats
from ....support.errors import InputError
from ...weights import Matrix
from .. import matrices
from ..files import ADAPTER_CONFIG, Files
from ..inventory import Inventory
from .container import StoredTensor, tensors_in
from .names import by_usual_name

_WEIGHTS = "adapter_model.safetensors"
_ABSENT = "layer_replication", "target_parameters", "alora_invocation_tokens", "arrow_config"
# The others change the base model's weights too, and do not save the change.
_PLAIN_STARTS = True, False, "gaussian", "eva", "orthogonal"
_ADAPTERS_NAME = re.compile(r"\.(default|modules_to_save)(?=\.|$)")


class Adapter:
    """`whole` are the tensors that it replaces."""

    def __init__(self, files: Files) -> None:
        if ADAPTER_CONFIG not in files.names or _WEIGHTS not in files.names:
            if ADAPTER_CONFIG in files.names:
                files.refuse_pickles()
            raise InputError(
                f"{files.name} is not a PEFT adapter. Name a folder or a repository that holds "
                f"{ADAPTER_CONFIG} and {_WEIGHTS}."
            )
        self._config = config = files.settings(ADAPTER_CONFIG)
        config.choice("peft_type", ["LORA"])
        for key in _ABSENT:
            config.require_neutral(key, [])
        config.require_neutral("use_qalora", False)
        if config.values.get("init_lora_weights", True) not in _PLAIN_STARTS:
            remedy = "Save it again with path_initial_model_for_weight_conversion, or merge it."
            raise config.unsupported("init_lora_weights", remedy)
        stored = tensors_in([files.fetch(_WEIGHTS)])
        tensors = by_usual_name({_ADAPTERS_NAME.sub("", name): x for name, x in stored.items()})
        if not tensors:
            raise InputError(f"{files.name} holds no weights of the text's model. Save it again.")
        self.whole = {name: x for name, x in tensors.items() if ".lora_" not in name}
        self._modules = {name.partition(".lora_")[0].removesuffix(".weight") for name in tensors}
        factors = {name: x for name, x in tensors.items() if name not in self.whole}
        self._factors: Inventory[StoredTensor] = Inventory(files.name, factors)

    def touches(self, module: str) -> bool:
        return module in self._modules

    def merged(self, module: str, base: Matrix) -> Matrix:
        """base + scale x B A. With DoRA, that is then brought to the lengths that it has learnt."""
        height, width = base.shape
        if embeds := f"{module}.lora_embedding_A" in self._factors:  # whose rows are its inputs
            names, height, width = [f"{module}.lora_embedding_{x}" for x in "AB"], width, height
        elif (names := [f"{module}.lora_{x}.weight" for x in "AB"])[0] not in self._factors:
            return base
        rank = max(self._factors.peek(names[0]).shape[:1], default=1)
        down, up = self._floats(names[0], (rank, width)), self._floats(names[1], (height, rank))
        left, right = (down.T, up.T) if embeds else (up, down)
        right = right * np.float32(self._scale(module, rank))
        label = f"{self._config.origin}: the merged {module}"
        merged = matrices.float_matrix(
            base.shape, lambda a, b: base.rows(a, b) + left[a:b] @ right, label
        )
        if not self._config.get("use_dora", bool, False):
            return merged
        name = f"{module}.lora_magnitude_vector"
        lengths = self._floats(name + ".weight" * (name not in self._factors), (height,))

        def rows(start: int, stop: int) -> Floats:
            block = merged.rows(start, stop)
            return block * (lengths[start:stop] / np.linalg.norm(block, axis=1))[:, None]

        if not embeds:
            return matrices.float_matrix(base.shape, rows, label)
        factors = lengths / np.sqrt(sum(np.square(x).sum(axis=0) for x in merged.row_blocks()))
        return matrices.float_matrix(base.shape, lambda a, b: merged.rows(a, b) * factors, label)

    def refuse_unused(self) -> None:
        self._factors.refuse_unused()

    def _floats(self, name: str, shape: tuple[int, ...]) -> Floats:
        tensor = self._factors.take(name, shape)
        return matrices.finite(tensor.read(), tensor.label)

    def _scale(self, module: str, rank: int) -> float:
        patterns = self._config.section("alpha_pattern")
        alpha = self._config.positive("lora_alpha", 8)
        if key := _matching(patterns.values, module):
            alpha = patterns.positive(key)
        return alpha / (math.sqrt(rank) if self._config.get("use_rslora", bool, False) else rank)


def _matching(patterns: Mapping[str, object], module: str) -> str | None:
    """PEFT takes a key for a regular expression. Only its commonest forms are taken here, since
    another could take any time to match."""
    names = module, module.replace("model.", "model.language_model.", 1), f"language_model.{module}"
    for key in patterns:
        plain = key.replace("\\.", ".").removesuffix("$")
        if not re.fullmatch(r"\^?[\w.]+", plain := re.sub(r"^\^?\.\*\.?", "", plain)):
            raise InputError(
                f"The adapter's alpha_pattern has the key {key!r:.80}. Name the modules in full."
            )
        if any(plain in (x, f"^{x}") or x.endswith(f".{plain}") for x in names):
            return key
    return None
