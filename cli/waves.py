"""--waves and --waves-to."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..spec.settings import suggestion
from ..support.errors import InputError
from . import options, paths

if TYPE_CHECKING:
    from ..compiler.lowering.executable import Executable
    from ..sim.waves import Tracer
    from ..spec.device import Device

_WAVES, _LAYOUT = "instruction.vcd", "instruction.gtkw"


class Choice(NamedTuple):
    instruction: int
    bytes_before: int  # that a pass reads before it, roughly


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("waveforms")
    group.add_argument(
        "--waves",
        metavar="INSTRUCTION",
        help="keep the waveforms of this instruction: its number, or a label such as 'layer 0: up'",
    )
    group.add_argument(
        "--waves-to",
        type=paths.Output(names=lambda args: [_WAVES, _LAYOUT] * (args.waves is not None)),
        default=Path("build"),
        metavar="DIR",
        help=f"the folder for {_WAVES} and GTKWave's {_LAYOUT} (default: build)",
    )


def chosen(args: argparse.Namespace, model: "Callable[[], Executable]") -> Choice | None:
    if args.waves is None:
        return options.refuse(args, ["waves_to"], "There is no --waves")
    executable, wanted = model(), " ".join(args.waves.lower().split())
    labels = [label.lower() for label in executable.labels[: executable.length(True, 0)]]
    numbers = [*map(str, range(len(labels)))]
    if wanted not in labels + numbers:
        raise InputError(
            f"--waves takes a number below {len(labels)}, or a label such as "
            f"'{labels[len(labels) // 2]}'. There is no '{args.waves}'.{suggestion(wanted, labels)}"
        )
    index = (labels + numbers).index(wanted) % len(labels)
    return Choice(index, executable.size * index // len(labels))


@contextmanager
def traced(
    args: argparse.Namespace, choice: Choice | None, device: "Device", tracer: "Tracer"
) -> Iterator["Device"]:
    from ..sim.waves import Traced
    from ..support.files import make_folder
    from ..support.progress import notice

    if choice is None:
        yield device
        return
    make_folder(args.waves_to)
    cycles, path = choice.bytes_before / device.config.memory_rate, args.waves_to / _WAVES
    yield (device := Traced(device, tracer, choice.instruction, path, cycles))
    layout = args.waves_to / _LAYOUT
    notice(f"see the waveforms with `gtkwave {layout}`" if device.drawn else "no pass ran --waves")
