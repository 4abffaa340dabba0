"""A model as a program. Read it beside model/layer.py, the same blocks in floats."""

from dataclasses import replace

from ...spec import isa
from . import recurrent
from .attention import Attention
from .draft_levels import DraftLevels, MultiTokenLevel
from .ffn import emit_ffn
from .steps import RESIDUAL, Steps

_STATEFUL = {
    "conv": recurrent.short_convolution,
    "delta": recurrent.delta_net,
    "mamba": recurrent.mamba,
}


def emit_model(steps: Steps, embedding: isa.Embed, tapped: bool) -> tuple[int, list[int]]:
    """Returns how many instructions come before the head, and how many a pass that samples runs
    with each number of a draft head's levels."""
    image, out, attention = steps.image, steps.out, Attention(steps)
    kind = MultiTokenLevel if image.has_multi_token_layer else DraftLevels
    drafts = kind(steps, attention, embedding) if image.levels else None
    steps.embed("embedding", replace(embedding, destination=RESIDUAL))
    for index, block in enumerate(steps.shape.blocks):
        steps.layer = index
        if block.mixer == "attention":
            attention.emit(index)
        else:
            _STATEFUL[block.mixer](steps)
        if steps.shape.ffn:
            emit_ffn(steps)
        if tapped and isinstance(drafts, DraftLevels):
            drafts.tap(index)
    steps.layer = None
    if drafts:
        with steps.drafting("context"):
            drafts.read_context()
    body = len(out.instructions)
    _head(steps)
    attention.commit()
    lengths = [len(out.instructions)]
    for level in range(image.levels):
        assert drafts
        with steps.drafting(f"level {level}"):
            drafts.propose(level)
        lengths.append(len(out.instructions))
    return body, lengths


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
