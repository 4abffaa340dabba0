"""Area, cycles and accuracy of one side of a comparison.

Each figure comes from a `tercet` command in a process of its own, so a side may be another
checkout, with its own RTL, compiler and golden model.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from ..compiler.image_file import is_image_file
from ..support.errors import InputError, TercetError
from ..support.process import announce

AREA_KEYS = ("luts", "ffs", "bram18", "uram", "dsps")


@dataclass(frozen=True, kw_only=True)
class Side:
    name: str
    model: str | None
    core_flags: Sequence[str]  # --config and --set
    storage_flags: Sequence[str]  # of `compile`
    checkout: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Method:
    exact: bool  # synthesise and simulate, where formulas would do for the same source
    unit: str
    family: str
    context: int
    text: Path | None
    windows: int


def is_checkout(folder: Path) -> bool:
    return (folder / "rtl" / "core.py").is_file() and (folder / "cli" / "main.py").is_file()


def check_out(revision: str, folder: Path) -> Path:
    """A revision of the repository that the working folder is in."""
    commit = _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    repository = _git("rev-parse", "--show-toplevel")
    _git("clone", "--quiet", "--shared", "--no-checkout", "--", repository, folder)
    _git("-C", folder, "checkout", "--quiet", "--detach", commit)
    if not is_checkout(folder):
        raise InputError(f"git:{revision} is not a checkout of Tercet. Run this inside one.")
    return folder


def measure(side: Side, method: Method, folder: Path) -> dict[str, Any]:
    """`folder` is empty, and for its working files."""
    variables = dict(os.environ)
    if side.checkout:
        (folder / "tercet").symlink_to(side.checkout.resolve())
        search = [str(folder), *filter(None, [variables.get("PYTHONPATH")])]
        variables["PYTHONPATH"] = os.pathsep.join(search)

    def tercet(command: str, *arguments: object) -> dict[str, Any]:
        announce(f"{side.name}: {command}")
        words = [sys.executable, "-P", "-m", "tercet.cli", command, "--json", *map(str, arguments)]
        done = subprocess.run(words, env=variables, capture_output=True, check=False)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            kind = InputError if done.returncode == 2 else TercetError
            raise kind(f"{side.name}: {cause.removeprefix('tercet: ') or f'{command} failed'}")
        return json.loads(done.stdout)

    image, core = folder / "model.tercet", folder / "core.toml"
    if is_image_file(side.model) and not side.storage_flags:
        image = side.model
    else:
        model = [] if side.model is None else ["--", side.model]
        tercet("compile", "-o", image, *side.core_flags, *side.storage_flags, *model)
    settings = tercet("info", "--toml", *side.core_flags, "--", image)["config"]
    core.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    on_core, work = ("--config", core), ("--context", method.context)
    if method.exact:
        speed = tercet("bench", *on_core, *work, "--passes", "decode", "--", image)
        area = tercet("synth", method.unit, *on_core, "--family", method.family)
    else:
        speed = tercet("estimate", *on_core, *work, "--family", method.family, "--", image)
        area = speed["units"].get(method.unit, speed)
    if (text := method.text) is None:  # English that every Python has
        (text := folder / "text.txt").write_text("\n".join(topics.values()), "utf-8")
    scores = tercet("eval", *on_core, f"--text={text}", "--windows", method.windows, "--", image)
    return {
        "name": side.name,
        **{key: area[key] for key in AREA_KEYS},
        "area_basis": "synthesised" if method.exact else "estimated",
        **{key: speed[key] for key in ("decode_cycles", "tokens_per_second")},
        "cycles_basis": "simulated" if method.exact else "estimated",
        **{key: scores[key] for key in ("perplexity", "ratio", "kl")},
    }


def _git(*arguments: str | Path) -> str:
    done = subprocess.run(["git", *arguments], capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")
