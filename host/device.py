"""What the host needs of a device. The golden model, the simulator and a board all offer it."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..spec.config import Config
from ..spec.passes import Pass, Result

Bytes = NDArray[np.uint8]


class Device(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def max_nodes(self) -> int:
        """Nodes in one pass. The golden model takes more than `config.tokens`, to save time."""
        ...

    def upload(self, address: int, image: Bytes) -> None:
        """Put an image in memory. It may be skipped when the same bytes are there already."""
        ...

    def read(self, address: int, size: int) -> Bytes: ...

    def run(self, request: Pass) -> Result:
        """Run one pass. A pass that ends with an error status raises `DeviceFaultError`."""
        ...

    def close(self) -> None: ...
