"""A model as a program. Read it beside model/layer.py, the same blocks in floats."""

from dataclasses import replace

from ...spec import isa
from ...spec.activations import SIGMOIDS
from . import recurrent
from .attention import Attention
from .steps import RESIDUAL, Steps

_STATEFUL = {
    "conv": recurrent.short_convolution,
    "delta": recurrent.delta_net,
    "mamba": recurrent.mamba,
}


def emit_model(steps: Steps, embedding: isa.Embed) -> int:
    """Returns how many instructions come before the head."""
    attention = Attention(steps)
    steps.embed("embedding", replace(embedding, destination=RESIDUAL))
    for index, block in enumerate(steps.shape.blocks):
        steps.layer = index
        if block.mixer == "attention":
            attention.emit(index)
        else:
            _STATEFUL[block.mixer](steps)
        if "down" in block.projections:
            _ffn(steps)
    steps.layer, body = None, len(steps.out.instructions)
    _head(steps)
    attention.commit()
    return body


def _ffn(steps: Steps) -> None:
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


def _head(steps: Steps) -> None:
    size, gains, out = steps.shape.hidden, steps.vector("final_norm"), steps.out
    if two_stages := steps.image.has_shortlist:
        basis, coarse = steps.projection("basis"), steps.projection("coarse")
        steps.input("final norm", RESIDUAL, size, basis.form, gains)
        basis.emit(out, "coarse basis", work := steps.take(basis.rows))
        steps.input("coarse input", work, basis.rows, coarse.form, None)
        coarse.emit(out, "coarse head", 0, kind=isa.Score)
        steps.release(work)
    head = steps.projection("head")
    steps.input("final norm", RESIDUAL, size, head.form, gains)
    head.emit(out, "head", 0, kind=isa.Refine if two_stages else isa.Head)
