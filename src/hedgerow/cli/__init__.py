"""The command line. A command's module imports the heavy libraries only when the command runs."""

from __future__ import annotations

import atexit
import contextlib
import gc
import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hedgerow.cli import state, store
from hedgerow.cli.audit import audit
from hedgerow.cli.combine import combine
from hedgerow.cli.evaluate import evaluate
from hedgerow.cli.examples import examples
from hedgerow.cli.reproduce import reproduce
from hedgerow.cli.serve import serve
from hedgerow.cli.simulate import simulate
from hedgerow.support.text import printable

_OBJECTS_PER_COLLECTION = 100_000
_WITH_PASSWORD = re.compile(r"(?i)\w+:/{1,2}[^\s/]*:.*@\S*|\S*password=.*")


def _without_passwords(message: str) -> str:
    """An error quotes a misplaced argument, which may be a database's address."""
    return _WITH_PASSWORD.sub("<an address>", message)


@contextlib.contextmanager
def _hiding_passwords() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Typer does not export the class of its usage errors
        if isinstance(message := getattr(error, "message", None), str):
            vars(error)["message"] = _without_passwords(message)
        raise


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_types_of_switches(self, ctx)
        with _hiding_passwords():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _hiding_passwords():
            return super().invoke(ctx)


def _hide_types_of_switches(command: Any, context: Any) -> None:
    """Typer's help shows `--version <bool>`, as if it took a value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _hide_types_of_switches(inner, context)


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(combine)
app.add_typer(state.app, name="state")
app.command()(simulate)
app.command()(audit)
app.command()(reproduce)
app.command()(serve)
app.add_typer(store.app, name="store")
app.command()(evaluate)
app.command()(examples)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hedgerow {version('hedgerow')}")
        raise typer.Exit


@app.callback()
def _options(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Combine forecasts, route traffic and study online learners, with bounds on regret."""


def _spare_the_collector() -> None:
    """Imports make many objects and no garbage. Searching them, on the way and at exit, is a third of a short run."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


def main() -> None:
    """Run a command. Bad input ends it with one line on standard error."""
    _spare_the_collector()
    try:
        app(prog_name="hedgerow")
    except (ValueError, OSError, ModuleNotFoundError) as error:
        named = isinstance(error, OSError) and error.filename and error.strerror
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        sys.exit("error: " + printable(_without_passwords(" ".join(message.splitlines()))))
