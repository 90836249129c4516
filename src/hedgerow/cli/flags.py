"""What the commands' flags have in common."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import typer

READING = "Reading the file"
LEARNER_NAMES = (
    "hedge, exp3, tsallis-inf, exp4, ftl, ogd, objective-perturbation, combinatorial; the baselines thompson, ucb, "
    "adahedge, fixed-share; experts, bandit, bandit-with-experts or regularized-leader, with a potential and options "
    "as in bandit:frechet:scale=tuned; a saved learner's file; or your own as FILE.py:NAME."
)


def option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    """A flag in this panel of the help. Its text states any default."""
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Decimal = Annotated[
    Literal["point", "comma"] | None, option(READING, "point|comma", "How to read a number such as 1,234.")
]
Sheet = Annotated[str | None, option(READING, "NAME", "The sheet. Default: the first with a table.")]
Encoding = Annotated[str | None, option(READING, "NAME", "The text encoding, such as shift_jis.")]


def reading_options(decimal: str | None, sheet: str | None, encoding: str | None) -> dict[str, Any]:
    """Those three flags, as `open_table` takes them."""
    return {"decimal": decimal, "sheet": sheet, "encoding": encoding}


def listed(values: list[str] | None) -> list[str]:
    """A repeated flag's values, split at commas."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]
