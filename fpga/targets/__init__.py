"""The one registry of boards. Every command finds its board here."""

from ...spec.presets import PRESETS
from ...support.errors import InputError
from ..protocol import LITEX_PREFIX
from .board_files import BoardTarget, board_names, find_board, is_board_file
from .cards import Fk33, Ypcb
from .kv260 import Kv260
from .litex import LitexTarget
from .protocol import Target

_KITS = {"kv260": Kv260, "ypcb": Ypcb, "fk33": Fk33}
# The LiteX targets that a preset is named after.
_ALIASES = {
    "ecpix5-ddr600": "litex:lambdaconcept_ecpix5",
    "trellisboard": "litex:trellisboard",
    "trellisboard-ddr600": "litex:trellisboard",
}


def target_names() -> list[str]:
    return sorted([*board_names(), *_KITS, *_ALIASES])


def find_target(name: str, link: str | None = None) -> Target:
    known = name.lower()
    if known in _KITS:
        return _KITS[known]()
    if known in _ALIASES:
        return LitexTarget(_ALIASES[known], link, preset=known)
    if known.startswith(LITEX_PREFIX):
        return LitexTarget(name, link)
    if known in board_names() or is_board_file(name):
        return BoardTarget(find_board(name))
    raise InputError(
        f"unknown board {name!r}: choose one of {', '.join(target_names())}, litex:TARGET, or a "
        "FILE.py of your own"
    )


def usual_target(preset: str | None, family: str | None = None) -> Target | None:
    """The board that a preset is made for, unless it is of another family."""
    if (name := (preset or "").lower()) not in PRESETS or name not in target_names():
        return None
    target = find_target(name)
    return target if family in (None, target.family) else None
