"""Tercet in a LiteX SoC. docs/boards/litex.md is the guide."""

import contextlib
import tempfile

# On its first import, LiteX runs every */core.py of the working folder, in search of CPUs.
with tempfile.TemporaryDirectory() as _empty, contextlib.chdir(_empty):
    from .soc import add_tercet

__all__ = ["add_tercet"]
