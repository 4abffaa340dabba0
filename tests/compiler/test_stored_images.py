"""Images that users have stored must keep opening, and keep giving the same bits.

Each file in images/ was written once, by the first release of its format version, from a
small random model. Never write one again: add a file for a new version instead.
"""

from pathlib import Path

import numpy as np
import pytest

from tercet.compiler.image_file import FORMAT_VERSION
from tercet.host import load


@pytest.mark.parametrize("backend", ["golden", "rtl"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_still_runs(version, backend):
    stem = Path(__file__).parent / "images" / f"format-{version}"
    with load(stem.with_suffix(".tercet"), backend=backend) as runner:
        logits = runner.logits([3, 1, 4, 1, 5])
    np.testing.assert_array_equal(logits, np.load(stem.with_suffix(".npy")))
