"""What all commands share: the app, the usual options, and how results and progress are shown."""

import logging
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from adspark import __version__, times

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
simulate = typer.Typer(no_args_is_help=True, help="Write raw logs whose truth is known, with a ready config.")
app.add_typer(simulate, name="simulate", rich_help_panel="Getting started")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"adspark {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Conversion rates under delayed feedback, and ad placement policies, on Spark.

    Start with `adspark demo`. Exit status: 0 done, 2 bad input, 3 a quality check said no, 1 anything else.
    """


def time_option(name: str, meaning: str) -> typer.models.OptionInfo:
    def parse(text: str) -> int:
        return times.parse(text)

    return typer.Option(
        name, parser=parse, metavar="TIME", help=f"{meaning} ISO 8601 (UTC by default) or epoch seconds."
    )


ConfigPath = Annotated[str, typer.Option("--config", metavar="FILE", help="The TOML config.")]
ModelPath = Annotated[str, typer.Option("--model", metavar="MODEL", help="A model's folder, or a registry.")]
Out = Annotated[str, typer.Option("--out", metavar="DIR", help="The folder to write. A rerun replaces its result.")]
AsOf = Annotated[int, time_option("--as-of", "The cut-off: only earlier events exist.")]
WarmStart = Annotated[str | None, typer.Option(metavar="MODEL", help="Start from this model, or a registry's.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same logs.")]


def printable(text: str) -> str:
    """Text from a log, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def number(value: float | None, spec: str = ".4f") -> str:
    return "undefined" if value is None else format(value, spec)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A result on standard output: names in the first column, figures in the rest."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def hide_passes() -> None:
    """For a job of many fits. On a terminal each pass overwrites the last, but a log file would fill with them."""
    for handler in logging.getLogger("adspark").handlers:
        handler.addFilter(lambda record: sys.stderr.isatty() or not getattr(record, "transient", False))


class Progress(logging.Handler):
    """Writes to standard error. On a terminal, a record logged with `extra={"transient": True}` is overwritten."""

    def emit(self, record: logging.LogRecord) -> None:
        line = printable(record.getMessage())
        if sys.stderr.isatty():
            sys.stderr.write(f"\x1b[K{line}" + ("\r" if getattr(record, "transient", False) else "\n"))
        else:
            sys.stderr.write(f"{line}\n")
        sys.stderr.flush()
