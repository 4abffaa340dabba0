"""Try every target of litex-boards that has DRAM, and write docs/boards/litex-targets.md."""

import io
import json
import re
from collections import defaultdict
from contextlib import redirect_stdout
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill

from tercet.cli.main import main as tercet
from tercet.fpga.litex.boards import litex_names
from tercet.fpga.litex_description import describe
from tercet.fpga.targets import find_target
from tercet.host import InputError

PAGE = Path(__file__).parents[1] / "docs" / "boards" / "litex-targets.md"
FLAGS = "--config tiny --set port_bytes=2 --set recurrent_lanes=0 --set max_taps=0 --no-route"
OPENING = """\
# The targets of litex-boards

Of the {tried} targets with DRAM, {generated} generate, and the rest are refused with their reason.
Each was tried with its default options and the smallest core:
`tercet build litex:TARGET {flags}`.
`python scripts/try_litex_targets.py` does that, and writes this page.

## Those that generate

The last column is the core that [`build`](litex.md) chooses without `--config`, by the area model:
its tokens a pass, and the bytes of its port.

"""


def attempt(name: str) -> dict:
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
        tercet(["build", f"litex:{name}", *FLAGS.split(), "--json", "-o", folder])
    result = json.loads(printed.getvalue())
    if "error" in result:
        return {"error": result["error"].removeprefix(f"cannot use litex:{name}: ")}
    target = describe(f"litex:{name}")
    try:
        core = find_target(f"litex:{name}").config
        chosen = f"{core.tokens}, {core.port_bytes}"
    except InputError:
        chosen = "None fits" if target.chip else "Give `--config`"
    memory = f"{target.memory.bytes >> 20:,}"
    return {"row": [f"`{name}`", target.device, memory, result["link"].capitalize(), chosen]}


def page(results: dict[str, dict]) -> str:
    rows = [result["row"] for result in results.values() if "row" in result]
    heads = ["Target", "Chip", "MiB", "Link", "Core"]
    text = OPENING.format(tried=len(results), generated=len(rows), flags=FLAGS)
    text += "".join(f"| {' | '.join(row)} |\n" for row in (heads, ["---"] * len(heads), *rows))
    refused = defaultdict(list)
    for name, result in results.items():
        if "error" in result:
            refused[re.split(r"\. |: (?=[a-z]+ )", result["error"])[0]].append(f"`{name}`")
    text += "\n## Those that are refused\n\n"
    for cause, names in sorted(refused.items(), key=lambda item: -len(item[1])):
        entry = f"- {cause[0].upper()}{cause[1:]}: {', '.join(names)}."
        text += fill(entry, 110, subsequent_indent="  ", break_on_hyphens=False) + "\n"
    return text


def main() -> None:
    names = litex_names()
    with Pool(1, maxtasksperchild=1) as pool:  # LiteX keeps state from one SoC to the next
        results = dict(zip(names, pool.imap(attempt, names), strict=True))
    PAGE.write_text(page(results), "utf-8")


if __name__ == "__main__":
    main()
