"""JAX, set up for Tercet. It takes a GPU if `jax[cuda13]` or the like is installed."""

import os
from typing import Any

import numpy as np

from ..support.process import thread_count

os.environ.setdefault("PJRT_NPROC", str(thread_count()))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp

# A GPU would otherwise multiply with 10 bits of fraction.
jax.config.update("jax_default_matmul_precision", "highest")

__all__ = ["gram", "has_gpu", "jax", "jnp"]


def has_gpu() -> bool:
    return jax.default_backend() != "cpu"


def gram(x: Any) -> Any:
    """xᵀ x. On a processor, NumPy computes only one triangle of it."""
    x = x if has_gpu() else np.asarray(x)
    return x.T @ x
