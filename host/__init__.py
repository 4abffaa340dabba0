"""Running models: `load` one on a device, then `generate` text or ask for `logits`."""

from ..spec.settings import load_config
from ..support.errors import InputError, TercetError
from .drafting.interface import Drafter, Guess, Verdict
from .loading import load
from .runner import Runner
from .scheduling.job import Generation
from .scheduling.loaded_model import PassRecord

__all__ = [
    "Drafter",
    "Generation",
    "Guess",
    "InputError",
    "PassRecord",
    "Runner",
    "TercetError",
    "Verdict",
    "load",
    "load_config",
]
