"""The frame of every plot: a title over a row of panels, saved to a file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...support.files import replace_atomically
from ...support.printable import printable


@contextmanager
def canvas(
    path: Path, title: str, panels: int, inches: tuple[float, float] = (9, 3.8), dpi: int = 110
) -> Iterator[list[Axes]]:
    """In any text that is drawn on it, a "$" is only a "$"."""
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure = Figure(figsize=inches, layout="constrained")
        figure.suptitle(printable(title), fontsize=11)
        row = [figure.add_subplot(1, panels, index + 1) for index in range(panels)]
        for axes in row:
            axes.spines[["top", "right"]].set_visible(False)
        yield row
        with replace_atomically(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi)
