"""Marks that say which submodule and register a cell of a flat netlist came from.

Flattening keeps only one of a signal's names, and seldom the one its designer gave it. The marks
go into `src`, the one attribute that Yosys's passes carry along.
"""

import re
from typing import NamedTuple

from ...rtl.lib.repeat import PREFIX

_PART = re.compile(rf"{re.escape(PREFIX)}(\w+)")


class Origin(NamedTuple):
    submodule: str  # a dotted path; the top is ""
    register: str  # empty for other cells, and for designs read from Verilog


def mark_origins(rtlil: str, top: str) -> str:
    """Amaranth's RTLIL with a mark on every cell."""
    submodule, homes = "", {}  # a repeated part's module follows the one that has its copies

    def mark(match: re.Match) -> str:
        nonlocal submodule
        if match["module"]:
            submodule = _path(match["module"], top)
            if part := _PART.match(submodule):
                submodule = homes[part[1]] + submodule[part.end() :]
            return match[0]
        if (part := _PART.search(kind := match[0].split()[1])) and kind.endswith(part[0]):
            homes[part[1]] = f"{submodule}.{part[1]}".lstrip(".")
            return f'  attribute \\src "origin={homes[part[1]]}:"\n{match[0]}'
        output = re.search(r"connect \\Q (?:\{ )?\\([\w.$]+)", match[0])
        return f'  attribute \\src "origin={submodule}:{output[1] if output else ""}"\n{match[0]}'

    return re.sub(r"^module \\(?P<module>\S+)|^ *cell (?s:.*?)^ *end$", mark, rtlil, flags=re.M)


def marking_commands(verilog: str, top: str) -> list[str]:
    """Yosys commands that mark the cells of Verilog once it has been read."""
    modules = re.findall(r"^module \\?([\w.$]+)[\s(]", verilog, re.M)
    return [f'setattr -set src "origin={_path(name, top)}:" {name}/c:*' for name in modules]


def origin_of(cell: dict) -> Origin | None:
    mark = re.search(r"origin=([^:|]*):([^|]*)", cell["attributes"].get("src", ""))
    return Origin(mark[1], mark[2]) if mark else None


def _path(module: str, top: str) -> str:
    # Amaranth names each module after its place in the hierarchy.
    return "" if module == top else re.sub(r"\$\d+", "", module.removeprefix(f"{top}."))
