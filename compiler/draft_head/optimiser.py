"""Muon (Jordan et al., 2024), and products in bfloat16, which take half the time of floats."""

import optax
from jax.experimental.layout import Layout, with_layout_constraint

from ...model.accelerator import jax, jnp
from ...model.layer import Array

_RATE, _WARMING_STEPS, _MOMENTUM, _DECAY = 1.2e-3, 10, 0.9, 0.5
# Odd polynomials which, one after another, take a singular value to about 1.
_ORTHOGONALISING = ((4.08, -6.89, 2.93), (3.95, -6.3, 2.64), (3.74, -5.59, 2.3), (2.88, -3.14, 1.2))


def _product(a: Array, b: Array) -> Array:
    """a bᵀ."""
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.inner(a, b, precision="default", preferred_element_type=jnp.float32)


def transposed(x: Array) -> Array:
    """In memory too. XLA has fast kernels only for operands that lie row by row."""
    return with_layout_constraint(x.T, Layout((0, 1)))


@jax.custom_vjp
def product(a: Array, b: Array) -> Array:
    return _product(a, b)


product.defvjp(
    lambda a, b: (_product(a, b), (a, b)),
    lambda kept, slope: (
        _product(slope, transposed(kept[1])),
        _product(transposed(slope), transposed(kept[0])),
    ),
)


def muon(steps: int) -> optax.GradientTransformation:
    """Optax's own spends most of a step on its products."""
    return optax.chain(
        optax.trace(_MOMENTUM, nesterov=True),
        optax.stateless_with_tree_map(lambda x, _: _orthogonal(x)),
        optax.add_decayed_weights(_DECAY),
        optax.scale_by_learning_rate(
            lambda step: _RATE * jnp.minimum((step + 1) / _WARMING_STEPS, 1) * (1 - step / steps)
        ),
    )


def _orthogonal(x: Array) -> Array:
    """With a mean square of about 1."""
    if x.shape[0] > x.shape[1]:
        return _orthogonal(transposed(x)).T
    x = x / (jnp.linalg.norm(x) + 1e-8)
    for a, b, c in _ORTHOGONALISING:
        gram = _product(x, x)
        x = a * x + _product(b * gram + c * _product(gram, gram), transposed(x))
    return x * x.shape[1] ** 0.5
