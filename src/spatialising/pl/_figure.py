"""What every plot shares: a grid of panels that makes room for its text, and scanpy's `show`."""

import textwrap
from collections.abc import Sequence
from math import ceil
from numbers import Integral

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from numpy.typing import ArrayLike

AxesArgument = Axes | Sequence[Axes] | None
Drawn = Axes | list[Axes] | None

LEAST_ROWS = 3  # that a panel of genes has room for, so that its axis and any remark fit
_GAP = 0.09  # inches of white around each panel and its text


def check_at_least(low: int, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < low:
            raise ValueError(f"{name} must be an integer of at least {low}, not {count!r}.")


def plain(text: object, width: int | None = None) -> str:
    """A user's text as matplotlib must get it to print it literally, wrapped at `width`."""
    lines = textwrap.wrap(str(text), width) if width else [str(text)]
    return "\n".join(lines).replace("$", r"\$")


def line_height() -> float:
    """The inches that one gene's name needs in a list, at the user's font size."""
    return 1.35 * FontProperties(size="small").get_size_in_points() / 72


def remark(ax: Axes, message: str) -> None:
    """Fill a panel that has nothing to draw with the reason."""
    ax.text(0.5, 0.5, plain(message, 26), transform=ax.transAxes, ha="center", va="center", c="0.4")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color("0.85")


class Panels:
    """`n` axes to draw on: the user's, or a new figure's, each `size` inches without its text.

    Given a height for each panel, a row is as tall as its tallest. One `ax` for several panels is
    divided among them, as scanpy's `dotplot` divides it.
    """

    def __init__(
        self, n: int, *, size: tuple[float, ArrayLike], ncols: int = 4, ax: AxesArgument = None
    ) -> None:
        check_at_least(1, ncols=ncols)
        self._shape = ceil(n / ncols), min(n, ncols)
        self._width, self._own_figure = size[0], ax is None
        self._heights = np.maximum.reduceat(np.broadcast_to(size[1], n), range(0, n, ncols))
        if ax is None:
            figsize = self._width * self._shape[1], self._heights.sum()
            figure = plt.figure(figsize=figsize, layout="none")
            grid = figure.add_gridspec(*self._shape, height_ratios=self._heights)
            grid.update(left=0, right=1, bottom=0, top=1, wspace=0, hspace=0)
            self.axes = [figure.add_subplot(grid[i]) for i in range(n)]
        elif isinstance(ax, Axes) and n > 1 and (place := ax.get_subplotspec()):
            ax.set_axis_off()
            gap = None if ax.figure.get_constrained_layout() else 0.6  # room for the text
            parts = place.subgridspec(
                *self._shape, wspace=gap, hspace=gap, height_ratios=self._heights
            )
            self.axes = [ax.figure.add_subplot(parts[i]) for i in range(n)]
        else:
            self.axes = list(np.ravel(np.array(ax, dtype=object)))
            if not all(isinstance(axis, Axes) for axis in self.axes):
                raise TypeError(f"ax must be matplotlib axes, not a {type(self.axes[0]).__name__}.")
            if len(self.axes) != n:
                raise ValueError(f"This plot has {n} panels, but `ax` holds {len(self.axes)}.")

    def finish(self, show: bool | None) -> Drawn:
        """Lay the figure out, then show it or return its axes."""
        from scanpy import settings

        if self._own_figure:
            self._make_room()
        if settings.autoshow if show is None else show:
            plt.show()
            return None
        return self.axes[0] if len(self.axes) == 1 else self.axes

    def _make_room(self) -> None:
        """Grow the figure around the panels.

        matplotlib's layout engines shrink the panels instead, to nothing if names are long.
        """
        figure = self.axes[0].get_figure(root=True)
        assert figure is not None
        margins = np.zeros((np.prod(self._shape), 4))
        for i, ax in enumerate(self.axes):
            inner = ax.get_position(original=True).transformed(figure.transFigure)
            outer = ax.get_tightbbox() or inner
            margins[i] = np.subtract(outer.extents, inner.extents) * [-1, -1, 1, 1] / figure.dpi
        left, below, right, above = margins.clip(0).reshape(*self._shape, 4).transpose(2, 0, 1)
        xs, width = _line_up(left.max(axis=0), self._width, right.max(axis=0))
        tops, height = _line_up(above.max(axis=1), self._heights, below.max(axis=1))
        figure.set_size_inches(width, height)
        for i, ax in enumerate(self.axes):
            row, column = divmod(i, self._shape[1])
            bottom = height - tops[row] - self._heights[row]
            box = np.array([xs[column], bottom, self._width, self._heights[row]])
            ax.set_position(tuple(box / [width, height, width, height]))
            ax.set_in_layout(True)  # set_position turns it off


def _line_up(
    before: np.ndarray, size: float | np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, float]:
    """Where panels with these margins start when put end to end, and their whole length."""
    ends = np.cumsum(before + size + after + 2 * _GAP)
    return ends - _GAP - after - size, ends[-1]
