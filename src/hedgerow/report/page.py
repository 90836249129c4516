"""One offline HTML page, made of figures, tables and sentences. Every string given to it stays text.

A report builds its figures inside `styled()`, starting from `new_figure()`, and passes users' names through `label`:

    with styled():
        figure, axes = new_figure()
        axes.plot(regret, label=label(name))
        legend(axes)
    Page("Title", verdict="...", sections=[Section("Regret", "What this shows.", figure=figure)]).save(path)

A `Page` and its figures both display in a notebook.
"""

from __future__ import annotations

import base64
import contextlib
import html
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from hedgerow.support.files import PathLike, atomic_write
from hedgerow.support.text import printable

INK, GREY, ACCENT, WARNING = "#1f2a24", "#8b958f", "#14804a", "#c8501e"
PALETTE = ("#3b75af", "#e69f00", "#9467bd", "#4fb0c6", "#d1605e", "#8c6d4f", "#dd8ac0", "#9aa832", "#44546a")
"""For rivals and parts. `ACCENT` is kept for hedgerow's own line."""
PANEL_WIDTH = 4.7
"""In inches: half a wide page, and still legible on a phone."""

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.xmargin": 0.01,
    "date.converter": "concise",
    "font.size": 9.5,
    "grid.color": "#e8ece9",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",  # the browser draws the text, so every script has a font
    "svg.hashsalt": "hedgerow",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.usetex": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply the reports' look, leaving the caller's own Matplotlib settings as they were."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class Chart(Figure):
    """A Matplotlib figure that displays in a notebook without pyplot."""

    def _repr_html_(self) -> str:
        return f'<img src="{data_uri(self)}" style="max-width: 100%">'


def new_figure(height: float = 3.0, width: float = 9.6, **grid: Any) -> tuple[Figure, Any]:
    """A figure and its axes, in inches. `grid` is passed to `Figure.subplots`."""
    figure = Chart(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(**grid)


def label(name: object, most: int = 32) -> str:
    """A user's name as Matplotlib must be given it: never read as mathtext, and never hidden from a legend."""
    text = printable(name, most).replace("$", r"\$")
    return "\u200b" + text if text.startswith("_") else text


def legend(axes: Axes, **options: Any) -> None:
    """A legend to the right of the plot, where it hides no data."""
    axes.legend(loc="upper left", bbox_to_anchor=(1.005, 1), borderaxespad=0, **options)


def data_uri(figure: Figure) -> str:
    """The figure as an SVG image. As an image it can run no script, and its ids clash with no other figure's."""
    drawing = io.BytesIO()
    with styled():
        figure.savefig(drawing, format="svg", dpi=160, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


@dataclass(frozen=True)
class Table:
    """Rows of formatted cells. The first `labels` columns align left, and the rest right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    highlight: int | None = None
    """The position of a row to stress."""


@dataclass(frozen=True)
class Section:
    """A heading, with any of a sentence, a figure, a table and closing notes, in that order."""

    heading: str
    text: str = ""
    figure: Figure | None = None
    table: Table | None = None
    notes: Sequence[str] = ()
    folded: bool = False
    """Closed until it is clicked."""
    panels: Mapping[str, Figure] = field(default_factory=dict)
    """Figures of `PANEL_WIDTH`, by name. They stand two abreast, or one above the other on a narrow screen."""
    half: bool = False
    """Whether it shares a row of a wide screen with another."""


@dataclass(frozen=True)
class Page:
    """A report: a verdict, a few headline figures, then sections."""

    title: str
    subtitle: str = ""
    verdict: str = ""
    good: bool = True
    """Whether the verdict is good news, which sets its colour."""
    facts: Sequence[tuple[str, str]] = ()
    """Headline figures, as (caption, value)."""
    sections: Sequence[Section] = ()
    undecided: bool = False
    """Whether a verdict that is not good news is not bad news either."""

    @property
    def figures(self) -> dict[str, Figure]:
        """The Matplotlib figures, by heading or by their own names."""
        found: dict[str, Figure] = {}
        for section in self.sections:
            found |= section.panels if section.figure is None else {section.heading: section.figure}
        return found

    def html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("hedgerow.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=printable,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return templates.get_template("page.html").render(page=self, data_uri=data_uri, version=version("hedgerow"))

    def save(self, path: PathLike) -> None:
        """Write the page whole or not at all."""
        content = self.html().encode()
        with atomic_write(path, durable=False) as file:
            file.write(content)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.html())}" style="width:100%;height:720px;border:0"></iframe>'
