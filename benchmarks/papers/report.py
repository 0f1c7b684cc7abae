"""Checks, tables and figures, in one style."""

from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

IMAGES = Path(__file__).parents[2] / "docs" / "images" / "validation"
missed = []


def check(passed, what):
    print(f"  {'ok  ' if passed else 'MISS'} {what}", flush=True)
    if not passed:
        missed.append(what)


def show(table):
    print(table.to_string(float_format="{:.4g}".format), flush=True)


def panels(n_rows, n_columns, **options):
    figure = Figure(figsize=(2.4 * n_columns + 0.4, 2.1 * n_rows + 0.6), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def shared_legend(ax):
    """The legend of one panel, below them all."""
    handles, labels = ax.get_legend_handles_labels()
    ax.figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)


def save(figure, path):
    """A palette makes the file much smaller."""
    figure.savefig(buffer := BytesIO(), dpi=90)
    image = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    image.save(path, optimize=True)
