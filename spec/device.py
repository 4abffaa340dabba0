"""What a host needs of a device. The golden model, the simulator and every board offer it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .config import Config
from .passes import Pass, Result

Bytes = NDArray[np.uint8]
Meanwhile = Callable[[], None] | None  # the host's work while a pass runs


class Device(ABC):
    config: Config
    # Nodes in one pass. The golden model takes more than `config.tokens`, to save time.
    max_nodes: int
    # What kind of figure its cycles are: "simulated" or "measured". None if it counts none.
    basis: str | None = None

    @abstractmethod
    def upload(self, address: int, data: Bytes) -> None:
        """It may be skipped when the same bytes are there already."""

    @abstractmethod
    def read(self, address: int, size: int) -> Bytes: ...

    @abstractmethod
    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        """A pass that ends with an error status raises `DeviceFaultError`."""

    def link_seconds(self, request: Pass) -> float:
        """What the link to it adds to this pass, for a drafter to weigh."""
        return 0.0

    def line_errors(self) -> dict[str, int]:
        """What its link has lost or damaged, by kind."""
        return {}

    def check(self) -> None:  # noqa: B027
        """Raises if it has been lost, reset or taken."""

    def close(self) -> None: ...  # noqa: B027
