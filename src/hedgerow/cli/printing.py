"""Headings, lines and tables for a terminal. Nothing printed is read as markup or as an escape code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hedgerow.support.text import encodable, printable

_READABLE_WIDTH = 110


class Printer:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, highlight=False)
        # A log or a pipe gets whole lines, which can be searched.
        self._console.width = min(self._console.width, _READABLE_WIDTH) if stream.isatty() else 100_000

    @property
    def width(self) -> int:
        return self._console.width

    def _text(self, value: str, style: str = "") -> Text:
        return Text(encodable(printable(value), self._console.encoding), style)

    def _indented(self, content: RenderableType) -> None:
        for segments in self._console.render_lines(Padding(content, (0, 0, 0, 2), expand=False), pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self._console.print(line)

    def gap(self) -> None:
        self._console.print()

    def heading(self, title: str, detail: str = "", *, gap: bool = True) -> None:
        if gap:
            self.gap()
        whole = Text.assemble(self._text(title, "bold"), self._text(detail and f"  {detail}", "dim"))
        if detail and whole.cell_len > self.width:
            self._console.print(self._text(title, "bold"))
            self.line(detail, "dim")
        else:
            self._console.print(whole)

    def line(self, text: str, style: str = "") -> None:
        self._indented(self._text(text, style))

    def bar(self, length: int) -> str:
        return ("#" if self._console.options.ascii_only else "█") * length

    def table(
        self,
        rows: Sequence[Sequence[str]],
        *,
        header: Sequence[str] = (),
        align: str = "lr",
        styles: Sequence[str] = (),
        highlight: int | None = None,
    ) -> None:
        """`align` has "l" or "r" for each column, and its last letter serves the rest."""
        table = Table(box=None, show_header=bool(header), header_style="dim", pad_edge=False)
        for at in range(len(rows[0])):
            table.add_column(
                self._text(header[at] if header else ""),
                justify="left" if align[min(at, len(align) - 1)] == "l" else "right",
                style=styles[at] if styles else "",
                overflow="fold",
            )
        for at, row in enumerate(rows):
            table.add_row(*map(self._text, row), style="bold" if at == highlight else "")
        self._indented(table)
