"""A layer's FFN, or its mixture of experts, as instructions."""

import math
from collections.abc import Sequence

import numpy as np

from ...model.architecture import Mixture, expert_role
from ...spec import isa
from ...spec.activations import SIGMOIDS
from ...spec.config import round_up
from ...spec.numbers import float_bits
from .steps import INT8_PEAK, RESIDUAL, Steps

_NORM = "ffn_norm"


def emit_ffn(steps: Steps) -> None:
    if steps.has("router") and steps.shape.mixture:
        _Experts(steps, steps.shape.mixture).emit()
        return
    down = steps.projection("down")
    _gate_and_up(steps, hidden := steps.take(down.columns))
    steps.input("down input", hidden, down.columns, down.form, steps.vector("ffn_sub_norm"))
    steps.add_to_residual("down", down, "ffn_post_norm")


def _gate_and_up(steps: Steps, hidden: int) -> None:
    steps.project(_NORM, ["gate"], hidden, **_epilogue(steps.shape.activation))
    steps.project(_NORM, ["up"], hidden, epilogue=isa.Epilogue.GATE)


def _epilogue(activation: str) -> dict:
    """The fields of a MATMUL that apply it."""
    if activation in SIGMOIDS:
        return {"epilogue": isa.Epilogue.SIGMOID, "sigmoid": list(SIGMOIDS).index(activation)}
    return {"epilogue": {"relu2": isa.Epilogue.RELU2}[activation]}


class _Experts:
    """As many experts as the scratchpad holds share one quantised input. Their results join the
    residual in ascending order, however they are grouped."""

    def __init__(self, steps: Steps, mixture: Mixture) -> None:
        self._steps, self._mixture = steps, mixture
        self._weights = steps.take(mixture.experts)
        self._guarded: int | None = None  # the expert that the next instruction would belong to

    def emit(self) -> None:
        steps, mixture, size = self._steps, self._mixture, self._steps.shape.hidden
        self._route()
        # These weights are fetched whatever the router says, which hides the wait for it.
        if mixture.shared_ffn:
            _gate_and_up(steps, shared := steps.take(mixture.shared_ffn))
        else:
            shared = None
        pitch = round_up(mixture.ffn, steps.config.vector_width)
        if steps.room < mixture.experts * pitch:  # later groups need the residual as it was
            steps.combine("keep residual", copy := steps.take(size), RESIDUAL, size)
            steps.residual = copy
        group = min(max(steps.room // pitch, 1), mixture.experts)
        places = range(start := steps.take(group * pitch), start + group * pitch, pitch)
        for first in range(0, mixture.experts, group):
            own = [*zip(range(first, mixture.experts), places, strict=False)]
            for expert, place in own:
                self._expand(expert, place)
            if shared is not None and not first:
                self._contract(None, shared)
            for expert, place in own:
                self._contract(expert, place)
        self._guard(None)
        steps.residual = RESIDUAL
        steps.release(self._weights)

    def _route(self) -> None:
        steps, mixture, scores = self._steps, self._mixture, self._weights
        count, ranks = mixture.experts, scores
        if mixture.sigmoid:
            steps.project(_NORM, ["router"], scores, epilogue=isa.Epilogue.SIGMOID, bare=True)
        else:
            steps.project(_NORM, ["router"], scores)
            in_bits = np.full(count, math.log2(math.e), np.float32)
            steps.load("route", scores, in_bits, epilogue=isa.Epilogue.GATE)
        if (bias := steps.vector("router_bias")) is not None:
            steps.load("route", ranks := steps.take(count), bias)
            steps.combine("route", ranks, scores, count, accumulate=True)
        route = isa.Route(
            source=scores,
            ranks=ranks,
            count=count,
            chosen=mixture.chosen,
            softmax=not mixture.sigmoid,
            normalise=mixture.normalised or not mixture.sigmoid,
            among_all=not mixture.normalised,
            divisor=float_bits(INT8_PEAK / mixture.scale),
        )
        steps.emit("route", route)

    def _expand(self, expert: int, hidden: int) -> None:
        """Gate and up share their tables if they are stored alike."""
        steps, roles = self._steps, [expert_role(x, expert) for x in ("gate", "up")]
        activation = _epilogue(steps.shape.activation)
        if steps.stackable(roles) and 2 * self._mixture.ffn % isa.PAIRED_ROWS == 0:
            self._multiply(expert, "gate, up", roles, hidden, paired=True, **activation)
        else:
            self._multiply(expert, "gate", roles[:1], hidden, **activation)
            self._multiply(expert, "up", roles[1:], hidden, epilogue=isa.Epilogue.GATE)

    def _multiply(
        self, expert: int, name: str, roles: Sequence[str], hidden: int, **fields: object
    ) -> None:
        steps, projection = self._steps, self._steps.projection(*roles)
        if not steps.holds(_NORM, projection.form):
            self._guard(None)
            steps.hold(_NORM, projection.form)
        self._guard(expert)
        steps.multiply(_NORM, f"expert {name}", projection, hidden, **fields)

    def _contract(self, expert: int | None, hidden: int) -> None:
        """A node that did not choose the expert has a weight of zero, so it adds nothing."""
        steps, routed = self._steps, expert is not None
        down = steps.projection("down" if expert is None else expert_role("down", expert))
        name = "expert down" if routed else "down"
        self._guard(expert)
        steps.input(f"{name} input", hidden, down.columns, down.form, None, weighted=routed)
        down.emit(steps.out, steps.label(name), RESIDUAL, accumulate=True)

    def _guard(self, expert: int | None) -> None:
        if expert != self._guarded:
            number, self._guarded = expert or 0, expert
            guard = isa.Expert(source=self._weights + number, expert=number, always=expert is None)
            self._steps.emit("expert", guard)
