"""Narrow caches and windows give the same bits however their tokens are scheduled."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from compiled import random_image
from host_helpers import Oracle

from tercet.compiler.image import CacheFormat
from tercet.golden.machine import Machine
from tercet.host import load
from tercet.model.architecture import rope_frequencies
from tercet.model.shapes import SHAPES
from tercet.sim.device import SimulatedCore
from tercet.spec.config import SEGMENT
from tercet.spec.presets import PRESETS

# One window ends within a tree. The other straddles the segment boundary for a while.
SHAPE = replace(
    SHAPES["bitnet-2b"],
    **{"layers": 3, "hidden": 32, "ffn": 32, "heads": 4, "kv_heads": 2, "vocab": 64},
    **{"head_size": 8, "rope_frequencies": rope_frequencies(8, 10_000), "qkv_bias": True},
    windows=(2, 9, 0),
)
PROMPT = np.random.default_rng(0).integers(64, size=SEGMENT - 5).tolist()
NEW = 18
FORMATS = {"wide": CacheFormat(), "narrow": CacheFormat(key_bits=4, value_bits=4)}


def image(preset, name):
    return random_image("windows", SHAPE, PRESETS[preset], planes=3, **vars(FORMATS[name]))


def generate(runner):
    return runner.generate(PROMPT, max_new=NEW, temperature=3, seed=1, keep_logits=True)


@cache
def plain(name):
    return generate(load(image("tiny", name), backend="golden", draft=None))


class Handover:
    """Golden runs the start of the prompt, and the RTL goes on from its cache."""

    def __init__(self, rtl, chunk):
        self.config, self.max_nodes, self._rtl = rtl.config, chunk, rtl
        self._device = Machine(rtl.config)

    def __getattr__(self, name):
        return getattr(self._device, name)

    def run(self, request, meanwhile=None):
        if self._device is not self._rtl and request.nodes[0].position > len(PROMPT) - 12:
            self._rtl.upload(0, self._device.read(0, request.writable.stop))
            self._device = self._rtl
        return self._device.run(request)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("preset", "chunk"),
    [
        ("tiny", 1),
        ("tiny", 2),
        ("ecpix5", 3),
        ("ecpix5", 4),
        pytest.param("ulx3s", 4, marks=pytest.mark.long),
        pytest.param("kv260", 8, marks=pytest.mark.long),
    ],
)
def test_every_schedule_gives_the_same_logits(preset, chunk, name):
    with closing(SimulatedCore(PRESETS[preset])) as rtl:
        rtl.harness.stall_randomly(0.2, seed=chunk)
        draft = Oracle(plain(name), right=2, decoys=chunk > 2)
        made = generate(load(image(preset, name), backend=Handover(rtl, chunk), draft=draft))
        assert len(rtl.harness.events())
    assert made.tokens == plain(name).tokens
    np.testing.assert_array_equal(made.logits, plain(name).logits)


def test_the_two_widths_differ():
    assert not np.array_equal(plain("wide").logits[0], plain("narrow").logits[0])
