"""`hedgerow examples`: the tables and scripts that the tutorials use, for those who have no clone."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hedgerow.support.text import counted, printable


def examples(folder: Annotated[Path, typer.Argument(help="Where to put them.")] = Path("examples")) -> None:
    """Copy the example tables and the tutorials' scripts into a folder. A file that is there already is kept."""
    from importlib import resources

    from hedgerow.support.files import atomic_write

    folder.mkdir(parents=True, exist_ok=True)
    shipped = [file for file in resources.files("hedgerow_examples").iterdir() if file.is_file()]
    missing = [file for file in shipped if not (folder / file.name).exists()]
    for file in missing:
        with atomic_write(folder / file.name, durable=False) as copy:
            copy.write(file.read_bytes())
    kept = f", and kept the {len(shipped) - len(missing)} already there" if missing != shipped else ""
    print(printable(f"Wrote {counted(len(missing), 'file')} to {folder}{kept}."))
    print(printable(f"Try: hedgerow combine {folder / 'economy.csv'}"))
