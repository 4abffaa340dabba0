"""The core and its units, as Amaranth components. Each is built from a configuration."""

from .attention.unit import AttentionUnit
from .core import Core
from .matmul.unit import MatmulEngine
from .recurrent.convolution import ConvolutionUnit
from .recurrent.unit import RecurrentUnit
from .vector.router import Router
from .vector.unit import VectorUnit
from .verify.unit import Verifier

__all__ = [
    "AttentionUnit",
    "ConvolutionUnit",
    "Core",
    "MatmulEngine",
    "RecurrentUnit",
    "Router",
    "VectorUnit",
    "Verifier",
]
