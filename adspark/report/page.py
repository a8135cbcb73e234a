"""Fills a template. Every value is escaped, and plots are embedded as images, so a page is one inert file."""

import base64
import io
import warnings
from importlib import resources
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adspark import __version__

COLOURS = ["#1f6feb", "#d1571f", "#2f9461", "#8250df", "#b08800", "#c2407e", "#0e8f9e", "#6e7781", "#7d4e2d", "#24292f"]


def render(template: str, **values: Any) -> str:
    folder = resources.files("adspark.report") / "templates"  # also found inside a zip
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, spec=".4f": "–" if value is None else format(value, spec)
    return environment.get_template(template).render(version=__version__, **values)


def new_plot(x_label: str, y_label: str, title: str = "", size: tuple[float, float] = (4.8, 3.3)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").add_subplot()
    axes.set_prop_cycle(color=COLOURS)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)  # a title may be a user's text
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e8eb")
    axes.set_axisbelow(True)
    return axes


def image(axes: Axes, **legend: Any) -> str:
    """The plot as a data URI, with a legend if anything in it has a label."""
    if labels := axes.get_legend_handles_labels()[1]:
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(labels) > 4 else {}
        axes.legend(frameon=False, fontsize=8, **beside | legend)
    buffer = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    with warnings.catch_warnings(action="ignore"):  # glyphs of a campaign's name that the font lacks
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
