"""The devices that can be asked for by name."""

import importlib
from pathlib import Path

from ..spec.config import Config
from ..spec.device import Device
from ..spec.settings import suggestion
from ..support.errors import InputError

# The simulator and the boards build on the host, so it knows them only by name.
BACKENDS = {
    "rtl": ("..sim.device", "open_device"),
    "golden": ("..golden.machine", "Machine"),
    "board": ("..fpga.link.device", "open_device"),
}


def check_backend(backend: str, port: str | None, key: str | Path | None = None) -> None:
    if backend not in BACKENDS:
        raise InputError(
            f"There is no backend '{backend}'.{suggestion(backend, BACKENDS)} "
            f"The backends are {', '.join(BACKENDS)}."
        )
    if backend == "board" and port is None:
        raise InputError(
            "The board backend needs a serial port, udp://HOST, uio:NAME or xdma:N. Give it with "
            "--port."
        )
    if backend != "board" and port is not None:
        raise InputError(f"The {backend} backend has no port. Add --backend board, or drop --port.")
    if key is not None and not (port or "").lower().startswith("udp://"):
        raise InputError(
            "Only a board on Ethernet has a key. Add --port udp://HOST, or drop --key."
        )


def open_device(
    backend: str, config: Config, port: str | None = None, key: str | Path | None = None
) -> Device:
    """A board has a configuration of its own, so read `config` from the device afterwards."""
    check_backend(backend, port, key)
    module, name = BACKENDS[backend]
    opener = getattr(importlib.import_module(module, __package__), name)
    return opener(config) if port is None else opener(config, port, key)
