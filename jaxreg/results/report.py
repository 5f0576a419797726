"""Paragraphs and tables that show as plain text in a terminal and as HTML in a notebook."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


def number(value: float) -> str:
    """Four significant digits, with no exponent on an everyday size."""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value + 0.0:.4g}"  # -0.0 shows as 0


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot break a line or steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Table:
    """Rows of a name and its values."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | float]]

    def text(self) -> str:
        from rich.cells import cell_len  # on screen, some letters are two cells wide

        cells = self._cells()
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        lines = []
        for row in cells:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            values = map(str.__add__, gaps[1:], row[1:])
            lines.append("  ".join([row[0] + gaps[0], *values]).rstrip())
        return "\n".join(lines)

    def html(self) -> str:
        header, *rows = ([escape(cell) for cell in row] for row in self._cells())
        head = "".join(f"<th>{cell}</th>" for cell in header)
        body = "".join(
            f'<tr><th style="text-align: left">{name}</th>'
            + "".join(f"<td>{value}</td>" for value in values)
            + "</tr>"
            for name, *values in rows
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"

    def _cells(self) -> list[list[str]]:
        return [
            [printable(cell) if isinstance(cell, str) else number(cell) for cell in row]
            for row in (self.header, *self.rows)
        ]


class Report:
    """A title, then paragraphs and tables. Empty paragraphs are left out."""

    def __init__(self, title: str, *blocks: str | Table) -> None:
        self.blocks = [title, *filter(None, blocks)]

    def __repr__(self) -> str:
        return "\n\n".join(
            block.text()
            if isinstance(block, Table)
            else "\n".join(textwrap.fill(printable(line), 88) for line in block.splitlines())
            for block in self.blocks
        )

    def _repr_html_(self) -> str:
        title, *rest = (
            block.html()
            if isinstance(block, Table)
            else "<p>" + escape(block).replace("\n", "<br>") + "</p>"
            for block in self.blocks
        )
        # These classes stop notebooks from typesetting a name such as $x$.
        body = f'<div style="font-weight: bold">{title}</div>{"".join(rest)}'
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class AbstractResult(ABC):
    """A result that shows itself as its `summary`."""

    @abstractmethod
    def summary(self) -> Report: ...

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
