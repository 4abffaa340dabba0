"""A layer's FFN as instructions."""

from ...spec import isa
from ...spec.activations import SIGMOIDS
from .steps import Steps


def emit_ffn(steps: Steps) -> None:
    shape, down = steps.shape, steps.projection("down")
    hidden = steps.take(shape.ffn)
    steps.project("ffn_norm", ["gate"], hidden, **_epilogue(shape.activation))
    steps.project("ffn_norm", ["up"], hidden, epilogue=isa.Epilogue.GATE)
    steps.input("down input", hidden, shape.ffn, down.form, steps.vector("ffn_sub_norm"))
    steps.add_to_residual("down", down, "ffn_post_norm")


def _epilogue(activation: str) -> dict:
    """The fields of a MATMUL that apply it."""
    if activation in SIGMOIDS:
        return {"epilogue": isa.Epilogue.SIGMOID, "sigmoid": list(SIGMOIDS).index(activation)}
    return {"epilogue": {"relu2": isa.Epilogue.RELU2}[activation]}
