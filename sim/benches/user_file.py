"""The cocotb tests in the file of `tercet cosim --bench`, whose name need not be a module's."""

import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any


def _definitions(path: Path) -> dict[str, Any]:
    sys.path.append(str(path.parent))  # last, so that its neighbours shadow no library
    loader = SourceFileLoader("bench", str(path))
    spec = spec_from_loader(loader.name, loader)
    assert spec
    sys.modules[loader.name] = module = module_from_spec(spec)
    loader.exec_module(module)
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


# cocotb looks for tests among this module's globals.
globals().update(_definitions(Path(os.environ["TERCET_BENCH_FILE"])))
