"""Any kind of column that pandas has becomes the Polars column with the same cells."""

import multiprocessing
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_files import read_table

from hedgerow.tables.frames import to_polars

NOON = datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (pd.arrays.SparseArray([1.0, np.nan]), [1.0, None]),
        (pd.Categorical(["a", 1, None]), ["a", "1", None]),
        (pd.array([2**60 + 1, None], "Int64"), [2**60 + 1, None]),
        (pd.array([True, None], "boolean"), [True, None]),
        (pd.array([1.5, None], "double[pyarrow]"), [1.5, None]),
        (pd.array([date(2024, 1, 1), None], "date32[pyarrow]"), [datetime(2024, 1, 1), None]),
        (pd.array(["01", None], "string"), ["01", None]),
        (np.array([1.5], np.float16), [1.5]),
        ([Decimal("1.5"), None], [1.5, None]),
        ([1.5, "n/a", None], ["1.5", "n/a", None]),
        ([[1], None], ["[1]", None]),
        ([None, None], [None, None]),
        ([date(2024, 1, 1), None], [date(2024, 1, 1), None]),
        (pd.period_range("2024-03", periods=1, freq="M"), [datetime(2024, 3, 1)]),
        (pd.DatetimeIndex([NOON, None]).as_unit("s"), [NOON, None]),
        (pd.DatetimeIndex([NOON], tz="Europe/Berlin"), [datetime(2024, 1, 1, 11, tzinfo=UTC)]),
    ],
    ids=lambda cells: type(cells).__name__,
)
def test_kinds_of_column(cells, meant):
    assert to_polars(pd.DataFrame({"a": cells}))["a"].to_list() == meant


def test_times_at_a_bare_offset_keep_their_instant_and_their_clock(tmp_path):
    import pyarrow as pa

    frame = pd.DataFrame({"time": pd.DatetimeIndex([NOON], tz="+05:30")})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.arrow")
    for read in (to_polars(frame), to_polars(pa.table(frame)), *map(read_table, tmp_path.iterdir())):
        assert read["time"].to_list() == [datetime(2024, 1, 1, 6, 30, tzinfo=UTC)]
        assert read["time"].dt.hour().item() == 12


def test_index_levels_are_columns_unless_they_number_the_rows():
    part = pd.DataFrame({"y": [1, 2]})
    assert to_polars(part.iloc[::-1], index=True).columns == ["y"]
    assert to_polars(pd.concat({"a": part, "b": part}), index=True)["index 0"].to_list() == list("aabb")
    assert to_polars(part.rename_axis("origin"), index=True).columns == ["y", "origin"]
    with pytest.raises(ValueError, match="2 columns are called 'y'"):
        to_polars(pd.concat([part, part], axis=1))


def test_pandas_needs_no_pyarrow():
    program = """
import io, sys
sys.modules["pyarrow"] = None
import pandas as pd
from hedgerow.tables.frames import like, to_polars
frame = pd.read_csv(io.StringIO("time,name,y\\n2024-01-01,a,1\\n2024-01-02,,"), parse_dates=["time"])
assert like(frame, to_polars(frame))["name"].isna().tolist() == [False, True]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_to_spawn():
    to_polars(pl.DataFrame())
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(to_polars, [{"y": [1]}]).get(20)
