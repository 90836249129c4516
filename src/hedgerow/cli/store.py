"""`hedgerow store`: looking after a store from the command line."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hedgerow.support.text import counted, printable

if TYPE_CHECKING:
    from hedgerow.live.store.store import Store

app = typer.Typer(no_args_is_help=True, help="Look at, change, back up, trim or copy a store of bandits.")
Location = Annotated[
    str, typer.Argument(metavar="FILE|URL", help="An SQLite file, or postgresql://user@host/database.")
]

_UNITS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86_400, "day": 86_400}
_UNITS |= {"w": 604_800, "week": 604_800}


def _open(location: str, *, create: bool = False) -> Store:
    from hedgerow.live.store.store import Store

    return Store(location, create=create)


def _seconds(age: str, option: str, *, unit: str = "") -> float:
    """`unit` is that of a bare number, if one is allowed."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", age.lower())
    word = (match[2] or unit) if match else ""
    if len(word) > 3:
        word = word.removesuffix("s")
    if not match or word not in _UNITS:
        raise ValueError(f"{option} takes a time such as 90s, 10min, 12h, 30d or 8w, not {printable(age, 40)!r}")
    return float(match[1]) * _UNITS[word]


@app.command()
def show(
    store: Location, learner: Annotated[str | None, typer.Argument(help="Default: list them all.")] = None
) -> None:
    """List the learners, or print one's options, counts and standings."""
    with _open(store) as opened:
        if learner is None:
            for name in opened:
                facts = opened[name].describe()
                counts = f"{counted(len(facts['arms']), 'arm')}, {counted(facts['decisions'], 'decision')}"
                print(f"{printable(name)}: {counts}, {facts['pending']:,} pending")
            return
        facts = opened[learner].describe()
        for fact, value in facts.items():
            if value is not None:
                print(f"{fact}: {printable(value, 200)}")
        if facts["kind"] == "Bandit":
            print(f"\n{opened[learner].standings()}")


@app.command()
def configure(
    store: Location,
    learner: str,
    floor: Annotated[float | None, typer.Option(help="The least probability of each arm.")] = None,
    wait: Annotated[str | None, typer.Option(help="How long feedback may take: 600, 10min or none.")] = None,
    missing: Annotated[str | None, typer.Option(help="The reward that silence means, drop or none.")] = None,
) -> None:
    """Change a live learner's options, as a logged event."""
    options: dict[str, Any] = {} if floor is None else {"floor": floor}
    if wait is not None:
        options["wait"] = None if wait == "none" else _seconds(wait, "--wait", unit="s")
    if missing is not None:
        try:
            options["missing"] = None if missing == "none" else float(missing)
        except ValueError:
            options["missing"] = missing
    if not options:
        raise ValueError("give at least one of --floor, --wait and --missing")
    with _open(store) as opened:
        before = opened[learner].describe()
        opened[learner].configure(**options)
    for option, value in options.items():
        print(f"{option}: {before[option]} -> {value}")


@app.command()
def backup(store: Location, file: Annotated[str, typer.Argument(help="A new SQLite file.")]) -> None:
    """Write a consistent copy while the store is in use. The copy is itself a store."""
    with _open(store) as opened:
        opened.backup(file)
        print(f"Backed up {printable(opened.name)} to {printable(file)}")


@app.command()
def trim(
    store: Location,
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 12h, 30d or 8w.")],
    learner: Annotated[str | None, typer.Option(help="Default: all of them.")] = None,
    shrink: Annotated[
        bool, typer.Option(help="Give the space back, while writers wait. Otherwise new decisions reuse it.")
    ] = True,
) -> None:
    """Delete old decisions from the log for good. The learners stay as they are."""
    seconds = _seconds(older_than, "--older-than")
    with _open(store) as opened:
        print(f"Trimmed {counted(opened.trim(seconds, learner, shrink=shrink), 'decision')}")


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A file or a URL. It is only read.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="A file or a URL. It is created if need be.")],
) -> None:
    """Copy every learner and its whole history, as from SQLite to PostgreSQL. It is all or nothing."""
    with _open(source) as original, _open(target, create=True) as new:
        names = original.copy_to(new)
        print(f"Copied {counted(len(names), 'learner')} to {printable(new.name)}")
