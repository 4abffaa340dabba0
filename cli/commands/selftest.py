"""`tercet selftest`: check a board, and measure its memory."""

import argparse

from .. import options

HELP = "check a board against the golden model, and measure its memory"
_FILE_NAMES = ("selftest.json", "selftest.toml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", required=True, help="a serial device, udp://HOST, uio:NAME or xdma:N"
    )
    options.add_key_argument(parser)
    options.add_output_argument(parser, lambda args: _FILE_NAMES)


def run(args: argparse.Namespace) -> dict:
    import json
    import platform
    from dataclasses import replace
    from importlib.metadata import version

    from ...checks.selftest import selftest
    from ...host.backends import open_device
    from ...spec.config import Config
    from ...spec.settings import load_config, to_toml
    from ...support.files import make_folder, remove_output, replace_atomically

    checks, figures = [], {}
    for check in selftest(lambda: open_device("board", load_config(), args.port, args.key)):
        checks.append({"name": check.name, "passed": check.passed, "detail": check.detail})
        figures |= check.figures
        if not args.json:
            print(
                f"{'ok' if check.passed else 'FAILED':6} {check.name}: {check.detail}", flush=True
            )
    core, passed = figures.pop("config", None), all(check["passed"] for check in checks)
    found = {"passed": passed, "checks": checks, "measured": figures, "core": core}
    found |= {"tercet": version("tercet"), "system": platform.platform()}

    report, config = (args.output / name for name in _FILE_NAMES)
    texts = {report: json.dumps(found, indent=2) + "\n"}
    if passed:
        built = Config(**core)
        rate = min(figures["memory_rate"], built.channels * built.axi_bytes)
        texts[config] = to_toml(replace(built, memory_rate=rate))
    make_folder(args.output)
    if not passed:
        remove_output(config)  # an earlier run's would pass for this one's
    for path, text in texts.items():
        with replace_atomically(path) as file:
            file.write(text.encode())
    if not args.json:
        print(f"Wrote {' and '.join(map(str, texts))}")
    return found | {"report": report, "config": config if passed else None}


def succeeded(result: dict) -> bool:
    return result["passed"]
