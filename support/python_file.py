"""Running a user's own Python file, such as a drafter or a board."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError
from .limits import MAX_PYTHON_BYTES
from .textfile import read_text

_MODULE = "tercet_users_file"


def definitions_in(path: Path) -> dict[str, Any]:
    source, module = read_text(path, MAX_PYTHON_BYTES), ModuleType(_MODULE)
    module.__file__, sys.modules[_MODULE] = str(path), module
    sys.path.append(str(path.absolute().parent))  # last, so that its neighbours shadow no library
    with running_users_code(str(path)):
        exec(compile(source, path, "exec"), vars(module))
    return vars(module)


@contextmanager
def running_users_code(what: str) -> Iterator[None]:
    """Its failures are bad input. They name the line of the user's file, if they have one."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_globals.get("__name__") == _MODULE]
        where = f"{what}, line {lines[-1]}" if lines else what
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{where}: {cause}") from error
