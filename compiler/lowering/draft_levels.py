"""A draft head as instructions.

Every pass reads the context, which fills the head's share of the KV cache. Its levels follow the
model's COMMIT, and a pass may end after any of them. That COMMIT has overwritten the slots of some
nodes, so a level stores their keys and values again, attends, and commits them again.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ...spec import isa
from ...spec.numbers import Floats
from ..draft_head.sizes import EPSILON, tapped_layers
from ..image import DRAFT
from .attention import Attention
from .embedding import reserve_embedding
from .ffn import emit_ffn
from .steps import RESIDUAL, Steps


class _Levels:
    def __init__(self, steps: Steps, attention: Attention, embedding: isa.Embed) -> None:
        self._steps, self._attention, self._embedding = steps, attention, embedding

    def _input(self, label: str, source: int, role: str, gains: Floats | None = None) -> None:
        projection = self._steps.projection(role)
        self._steps.input(label, source, projection.columns, projection.form, gains, self._epsilon)

    def _multiply(self, role: str, destination: int, **fields: Any) -> None:
        steps = self._steps
        steps.projection(role).emit(steps.out, steps.label(role), destination, **fields)

    def _embed(self, table: isa.Embed, work: int, chosen: bool) -> None:
        """It leaves the engine with a token's embedding."""
        self._steps.embed("embedding", replace(table, destination=work, chosen=chosen))
        self._input("token", work, "embed", self._steps.vector("embedding_gains"))

    def _propose(self, level: int) -> None:
        self._multiply("rows", level, kind=isa.Propose, tokens=self._steps.vector("tokens"))

    @property
    def _epsilon(self) -> float:
        return self._steps.shape.norm_eps


class DraftLevels(_Levels):
    """A trained head. draft_head/network.py is its twin."""

    def __init__(self, steps: Steps, attention: Attention, embedding: isa.Embed) -> None:
        super().__init__(steps, attention, embedding)
        self._size = steps.image.matrices[None, DRAFT + "recur"].rows
        self._heads, self._ones = steps.image.draft_kv_heads, np.ones(self._size, np.float32)
        self._fused = self._keys = self._state = 0  # their addresses, once they have any

    def tap(self, layer: int) -> None:
        steps, taps = self._steps, tapped_layers(self._steps.shape)[:-1]
        with steps.drafting("context"):
            if layer in taps and steps.has(role := f"tap.{taps.index(layer)}"):
                self._fuse(role, f"{role}_gains")

    def read_context(self) -> None:
        steps = self._steps
        self._fuse("enter", "state_gains")
        if self._heads:
            self._keys = steps.keep(steps.projection("cache").rows)
            self._input("cache input", self._fused, "cache", self._ones)
            self._multiply("cache", self._keys)
            self._embed(self._embedding, steps.take(steps.shape.hidden), chosen=False)
            self._multiply("cache_token", self._keys, accumulate=True)
            self._attention.store(self._keys, self._attention.draft_cache, rope=False)

    def propose(self, level: int) -> None:
        """The state goes first, so that its weights arrive while the last choice is still made."""
        steps, attention, work = self._steps, self._attention, RESIDUAL
        if level == 1:  # from here on, the token is one of the head's own rows
            self._embedding = reserve_embedding(steps.image, steps.out, steps.vector("tokens"))
        if level:
            self._input("state", self._state, "recur", self._ones)
            self._multiply("recur", self._state)
        else:  # out of the way of the FFN, which takes the residual's place and the fused state's
            self._state = steps.keep(self._size)
            steps.combine("state", self._state, self._fused, self._size)
        if self._heads:
            attention.store(self._keys, attention.draft_cache, rope=False)
        self._embed(self._embedding, work, chosen=True)
        self._multiply("embed", state := self._state, accumulate=True)
        if self._heads:
            self._multiply("query_token", work)
            self._input("attention norm", state, "query", self._ones)
            self._multiply("query", work, accumulate=True)
            attention.attend(work, self._heads, attention.draft_cache, rope=False)
            self._multiply("o", state, accumulate=True)

        self._input("FFN norm", state, "gate", self._ones)
        self._multiply("gate", work, epilogue=isa.Epilogue.SIGMOID)
        self._multiply("up", work, epilogue=isa.Epilogue.GATE)
        self._input("down input", work, "down")
        self._multiply("down", state, accumulate=True)

        self._input("final norm", state, "narrow", self._ones)
        self._multiply("narrow", work)
        self._input("rows input", work, "rows")
        self._propose(level)
        if self._heads:
            attention.commit(attention.draft_cache)

    def _fuse(self, role: str, gains: str) -> None:
        self._input("state", RESIDUAL, role, self._steps.vector(gains))
        begun, self._fused = self._fused > 0, self._fused or self._steps.keep(self._size)
        self._multiply(role, self._fused, accumulate=begun)

    @property
    def _epsilon(self) -> float:
        return EPSILON


class MultiTokenLevel(_Levels):
    """A checkpoint's own layer. Its entry for a position needs the token after that one."""

    def read_context(self) -> None:
        """This is right for a `foreseen` node. A level stores the others again, by their samples.

        A core without `foresight` makes do with a node's own token.
        """
        steps, size = self._steps, self._steps.shape.hidden
        steps.residual = steps.take(size)
        steps.combine("state", steps.residual, RESIDUAL, size)
        self._join(chosen=steps.config.foresight)
        self._attention.emit(steps.shape.attention_layers[-1], drafting=True, attends=False)

    def propose(self, level: int) -> None:
        steps, attention = self._steps, self._attention
        self._join(chosen=True)
        attention.emit(steps.shape.attention_layers[-1], drafting=True)
        emit_ffn(steps)
        self._input("final norm", RESIDUAL, "rows", steps.vector("final_norm"))
        self._propose(level)
        attention.commit(attention.draft_cache)

    def _join(self, chosen: bool) -> None:
        steps, state, size = self._steps, self._steps.residual, self._steps.shape.hidden
        steps.quantise("model's norm", state, size, 0, steps.vector("model_norm"), in_place=True)
        self._input("state", state, "enter", steps.vector("state_gains"))
        self._multiply("enter", state)
        self._embed(self._embedding, work := steps.take(size), chosen)
        self._multiply("embed", state, accumulate=True)
        steps.release(work)
