import polars as pl

from hedgerow.tables.reading import open_table


def read_table(path, **options):
    """The table in a file, less its blank rows."""
    return open_table(path, **options).frame.filter(pl.any_horizontal(pl.all().is_not_null()))
