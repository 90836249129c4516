"""A table saved in any usual way reads as the clean one, or is refused with the cause."""

import errno
import gzip
import io
import sys
from datetime import UTC, datetime

import polars as pl
import pytest
import xlsxwriter
from table_files import read_table

from hedgerow import evaluate
from hedgerow.tables.cells import CellError, to_numbers
from hedgerow.tables.columnar import scan_parquet
from hedgerow.tables.formulas import inert
from hedgerow.tables.reading import open_table
from hedgerow.tables.times import to_times
from hedgerow.tables.writing import writer_for

CLEAN = "town,y,a\nZürich,1234.5,-2\nNA,0.25,\nBern,,7\n"
ROWS = [("Zürich", 1234.5, -2), ("NA", 0.25, None), ("Bern", None, 7)]
GERMAN = "town;y;a\nZürich;1234,5;-2\nNA;0,25;\nBern;;7\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("0.25", '"0,25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Forecasts; May, 2024\n\n" + CLEAN,
    "export details": "Exported,2024-05-01\nSource,planning\n" + CLEAN,
    "group names": "place,values,values\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\nNA", "\n\n , ,\nNA") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",1234.5", ', "1,234.5"'),
    "space before a quote that hides no separator": CLEAN.replace(",1234.5", ', "1234.5"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators, but not in the header": CLEAN.replace("-2\n", "-2,\n"),
    "markers": CLEAN.replace("0.25,", "0.25,#N/A").replace("Bern,", "Bern,NA"),
    "several markers": CLEAN.replace("0.25,", "0.25,nan").replace("Bern,", "Bern,null"),
    "short row": CLEAN.replace("0.25,", "0.25"),
    "typographic minus": CLEAN.replace("-2", "−2"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(saved, form):
    frame = read_table(saved(FORMS[form]))
    assert frame.schema == {"town": pl.String, "y": pl.Float64, "a": pl.Int64}
    assert frame.rows() == ROWS


def test_binary_formats_are_known_by_content(saved, tmp_path):
    frame = read_table(saved(CLEAN))
    for write in (frame.write_parquet, frame.write_ipc, frame.write_excel):
        write(buffer := io.BytesIO())
        assert read_table(saved(buffer.getvalue())).rows() == ROWS
    (tmp_path / "parts").mkdir()
    for at in range(3):
        frame[at].write_parquet(tmp_path / "parts" / f"{at}.parquet")
    assert read_table(tmp_path / "parts").rows() == ROWS


def test_a_first_name_is_not_taken_for_the_mark_of_compression(saved):
    assert read_table(saved("x^2,y\n1,2\n")).rows(named=True) == [{"x^2": 1, "y": 2}]


@pytest.mark.parametrize("name", ["~/log.csv", "~/log.parquet", "~"])
def test_a_folder_called_tilde_is_not_the_home_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for folder, reward in (("~", 1.0), ("home", 0.0)):
        (tmp_path / folder).mkdir()
        frame = pl.DataFrame({"arm": ["a"], "probability": [0.5], "reward": [reward]})
        if name.endswith(".csv"):
            frame.write_csv(tmp_path / folder / "log.csv")
        else:
            frame.write_parquet(tmp_path / folder / "log.parquet")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert read_table(name).rows() == [("a", 0.5, 1)]
    assert evaluate(name).logged == 1


def test_only_a_finite_number_may_start_with_a_sign_in_a_spreadsheet():
    cells = pl.DataFrame({"a": ["-1.5", "+2", "-inf", "+NaN", "-Infinity", "=1", "nan", None]})
    assert cells.select(inert(pl.col("a"))).to_series().to_list() == [
        "-1.5", "+2", "'-inf", "'+NaN", "'-Infinity", "'=1", "nan", None,
    ]  # fmt: skip


def test_a_time_beyond_64_bits_is_named():
    with pytest.raises(CellError, match=r"row 2 .*'9223372036854775808' is too large"):
        to_times(pl.Series("time", [1, None, 2**63], pl.UInt64))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(GERMAN.encode())))
    assert read_table("-").rows() == ROWS


def workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 1, row)
    return path


def test_a_workbook_keeps_every_digit_and_its_own_row_numbers(tmp_path):
    rows = [["Title"], [], ["time", "y", "a"], [datetime(2024, 1, 2), 1.25e-12, "2.5"], ["Total", 1.23456789012345, 3]]
    path = workbook(tmp_path / "book.xlsx", {"Read me": [["Notes"]], "Data": rows, "Other": [["y", "b"], [1, 2]]})
    table = open_table(path)
    assert table.frame.rows() == [("2024-01-02 00:00:00", 1.25e-12, 2.5), ("Total", 1.23456789012345, 3.0)]
    assert (table.place(1), table.name) == ("row 5", f"{path}, sheet 'Data'")
    assert read_table(path, sheet="Other").rows() == [(1, 2)]
    with pytest.raises(ValueError, match="no sheet 'x'; its sheets are 'Read me'"):
        read_table(path, sheet="x")


def test_text_with_a_thousands_point_in_a_workbook_is_not_read_as_a_fraction(tmp_path):
    path = workbook(tmp_path / "book.xlsx", {"Data": [["y", "a"], ["2.317,55", 1], ["1.081", 2]]})
    assert read_table(path)["y"].to_list() == [2317.55, 1081]
    path = workbook(tmp_path / "book.xlsx", {"Data": [["y", "a"], ["2.317,55", 1], ["1.081", 2], [1500, 3]]})
    with pytest.raises(ValueError, match=r"row 3, column 'y'.*thousands point"):
        read_table(path)


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [("y;a\n1.234;2\n", 1.234, 1234), ('y,a\n"1,234",2\n', 1234, 1.234), ("y\ta\n1.234\t2\n987\t2\n", 1.234, 1234)],
)
def test_an_ambiguous_mark_needs_the_flag(saved, content, point, comma):
    with pytest.raises(ValueError, match=r"line 2, column 'y'.*--decimal"):
        read_table(saved(content))
    assert read_table(saved(content), decimal=".")["y"][0] == point
    assert read_table(saved(content), decimal=",")["y"][0] == comma


@pytest.mark.parametrize(
    ("late", "value"), [("2.5", 2.5), ("n/a", None), ('"1,000.5"', 1000.5), ("9007199254740993", 9007199254740993)]
)
def test_the_first_rows_do_not_fix_a_columns_type(saved, late, value):
    assert read_table(saved("y,a\n" + "1,2\n" * 500 + f"1,{late}\n"))["a"].to_list() == [2] * 500 + [value]


@pytest.mark.parametrize("row", ["12,345;6,789", "12.345;6.789", "12.345\t6.789"])
def test_three_decimal_places_throughout_are_decimals(saved, row):
    assert read_table(saved(f"y{row[6]}a\n" + f"{row}\n" * 10)).rows() == [(12.345, 6.789)] * 10


def test_labels_keep_their_spelling(saved):
    frame = read_table(saved("code,Store No,y\n007,1.10,1\n7,1.1,2\n"), text=["store_no"])
    assert frame.rows() == [("007", "1.10", 1), ("7", "1.1", 2)]


def test_numbers_can_name_columns(saved):
    assert read_table(saved("Title\ny,0,1,2\n1.5,2,3,4\n")).columns == ["y", "0", "1", "2"]


def test_a_bad_cell_is_named_by_its_line_in_the_file(saved):
    table = open_table(saved('Title\n\nnote;y\n"two\nlines";1,5\n\nc;2,5\nd;oops\n'))
    with pytest.raises(ValueError, match=r"line 8, column 'y': 'oops' is not a number"), table.naming_errors():
        to_numbers(table.frame["y"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no table"),
        ("1.5,2.5\n3.5,4.5\n", "row of column names"),
        ("y,^a.*$\n1,2\n", "rename it"),
        ("y,a,a\n1,2,3\n", "2 columns are called 'a'"),
        ("y,a\n1,2\n1,2,5\n", "line 3 has 3 cells, but the header has 2"),
        ('y,a\n1,2\n"1,2\n3,4\n', "line 3 has a stray or unclosed quotation mark"),
        ("y;a\n1,5;2,5\n1,5;2.5\n", "line 3, column 'a'.*decimal comma"),
        (b"PAR1 cut short", "(?i)parquet|out of spec"),
        (b"PK\x03\x04 cut short", "workbook"),
        (gzip.compress(CLEAN.encode())[:-12], "ended"),
        (",".join(f"c{at}" for at in range(50_001)), "the limit is 50,000"),
    ],
    ids=range(11),
)
def test_refusals_name_the_file_and_the_cause(saved, content, cause):
    path = saved(content)
    with pytest.raises(ValueError, match=cause) as caught:
        read_table(path)
    assert str(caught.value).startswith(str(path))


def test_a_named_encoding(saved):
    assert read_table(saved("y,予測\n1,2\n".encode("shift_jis")), encoding="shift_jis").columns == ["y", "予測"]


@pytest.mark.parametrize(
    ("spelt", "meant"),
    [
        *[
            (text, datetime(2024, 1, 31))
            for text in (
                *("2024-01-31", "2024/1/31", "20240131", "31/01/2024", "1/31/2024", "31.01.2024", "31/1/24"),
                *("31-01-24", "31 Jan 2024", "January 31, 2024", "31-Jan-24", "31JAN2024", "Wed, 31 Jan 2024"),
            )
        ],
        *[(text, datetime(2024, 4, 1)) for text in ("2024-04", "04.2024", "Apr-24", "2024Q2", "Q2 2024", "2024-W14")],
        ("01.02.2024", datetime(2024, 2, 1)),
        ("1/31/2024 1:05 PM", datetime(2024, 1, 31, 13, 5)),
        ("2024-01-31T13:05:00.25", datetime(2024, 1, 31, 13, 5, 0, 250_000)),
        ("2024-01-31T13:05:00Z", datetime(2024, 1, 31, 13, 5, tzinfo=UTC)),
        ("2024-01-31 13:05-03:30", datetime(2024, 1, 31, 16, 35, tzinfo=UTC)),
        ("10", 10),
        ("2024.25", 2024.25),
    ],
)
def test_spellings_of_times(spelt, meant):
    assert to_times(pl.Series([spelt, None])).to_list() == [meant, None]


def test_one_date_settles_the_order_for_its_column_and_otherwise_the_caller_must():
    assert to_times(pl.Series(["03/04/2024", "13/04/2024"]))[0] == datetime(2024, 4, 3)
    assert to_times(pl.Series(["03/04/2024", "04/13/2024"]))[0] == datetime(2024, 3, 4)
    unclear = pl.Series(["01/01/2024", "03/04/2024"])
    with pytest.raises(CellError, match=r"row 1.*--day-first or --month-first"):
        to_times(unclear)
    assert [to_times(unclear, day_first)[1].month for day_first in (True, False)] == [4, 3]


@pytest.mark.parametrize(
    "cells", [["13/04/2024", "04/13/2024"], ["2024-01-01", "2024-02-30"], ["2024-01-01T00:00Z", "2024-01-01T01:00"]]
)
def test_a_time_unlike_the_others_is_refused(cells):
    with pytest.raises(CellError, match="row 1"):
        to_times(pl.Series(cells))


@pytest.mark.parametrize(
    ("spelt", "meant"),
    [
        *[
            (text, datetime(2024, 9, 1))
            for text in (
                "Sept 2024",
                "Sep. 2024",
                "Sep24",
                "Sep '24",
                "2024M09",
                "2024m9",
                "2024.09",
                "092024",
                "9/2024",
            )
        ],
        *[(text, datetime(2024, 4, 1)) for text in ("2Q24", "Q2-24", "2024:Q2", "W14 2024", "2024-W14-1")],
        *[(text, datetime(2024, 1, 31)) for text in ("Wed 31/01/2024", "01.31.2024", "31012024", "2024年1月31日")],
        *[(text, datetime(2024, 1, 31, 23)) for text in ("1/31/2024 11 PM", "20240131T230000", "2024-01-31_23:00")],
        ("Jan-50", datetime(1950, 1, 1)),
        ("31.01.2024 24:00", datetime(2024, 2, 1)),
        ("2024-10-27 02:00 CEST", datetime(2024, 10, 27, 0, tzinfo=UTC)),
        ("2024-10-27 02:00 UTC+1", datetime(2024, 10, 27, 1, tzinfo=UTC)),
        ("2024-10-27 02:00:00.5+01:00", datetime(2024, 10, 27, 1, 0, 0, 500_000, tzinfo=UTC)),
    ],
)
def test_rarer_spellings_of_times(spelt, meant):
    assert to_times(pl.Series([spelt])).to_list() == [meant]


def test_times_that_would_sort_wrongly_as_numbers_or_months():
    assert to_times(pl.Series(["2024.9", "2024.10"])).dt.month().to_list() == [9, 10]
    assert to_times(pl.Series("Week", ["2024-02", "2024-40"])).dt.week().to_list() == [2, 40]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["23-12-30", "23-12-31", "23-12-29"], "start with the year"),
        (["05-Mar"], "not a full date"),
        (["2024-01-31", "2024-13-01"], "not a full date"),
        (["2024-01-31", "2024"], "not a number|not a full date"),
        (["2024-01-31 15:00-16:00"], "not a full date"),
        (["2024-01-31 15:00 XYZ"], "not a full date"),
    ],
)
def test_no_part_of_a_date_is_guessed(cells, cause):
    with pytest.raises(CellError, match=cause):
        to_times(pl.Series(cells))


@pytest.mark.parametrize("title", ["Load, by model, in MW, for north, south", "target,y", "rows,96,columns,3"])
def test_an_expected_name_finds_the_header_under_any_title(saved, title):
    assert read_table(saved(f"{title}\n{CLEAN}"), key="Y").rows() == ROWS


def test_a_column_of_yes_and_no_is_not_the_header(saved):
    assert read_table(saved(",y,late\nnorth,1,Y\nsouth,2,N\n"), key="y").height == 2
    assert read_table(saved("sales,late\n1.5,Y\n2.5,N\n"), key="y").columns == ["sales", "late"]


def test_an_expected_name_finds_the_sheet(tmp_path):
    data = [["y", "a"], [1, 2]]
    table = open_table(workbook(tmp_path / "b.xlsx", {"Scores": [["a", "b"], [3, 4]], "A": data, "B": data}), key="y")
    assert (table.frame.rows(), table.other_sheets) == ([(1, 2)], ("B",))


def test_r_leaves_its_row_numbers_out_of_the_header(saved):
    assert read_table(saved('"y"\t"a"\n"1"\t5\t6\n"2"\t7\t8\n"3"\t9\t1\n'))["y"].to_list() == [5, 7, 9]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("name", ["é", "°C", "Ørsted €"])
def test_the_only_accent_may_come_late(saved, encoding, name):
    content = "town,y\n" + "Bern,1\n" * 20_000 + f"{name},2\n"
    assert read_table(saved(content.encode(encoding))).row(-1) == (name, 2)


def test_a_workbook_whose_text_could_have_thousands_points_needs_the_flag(tmp_path):
    path = workbook(tmp_path / "book.xlsx", {"Data": [["Title"], ["y", "a"], ["2.214", 1995], ["2.160", 1985]]})
    with pytest.raises(ValueError, match=r"row 3, column 'y'.*--decimal"):
        read_table(path)
    assert read_table(path, decimal=",").rows() == [(2214, 1995), (2160, 1985)]
    stored = workbook(tmp_path / "book.xlsx", {"Data": [["Title"], ["y", "a"], [2.214, 1], ["#N/A", 2], [2.161, 3]]})
    assert read_table(stored)["y"].to_list() == [2.214, None, 2.161]


def test_labels_that_look_like_numbers_keep_their_spelling_unasked(saved):
    frame = read_table(saved("zip,version,y\n" + "90210,1.1,1\n" * 100 + "02134,1.10,2\n"))
    assert frame.row(-1) == ("02134", "1.10", 2)


def test_the_guard_against_formulas_is_undone_on_reading(saved):
    typed = pl.DataFrame({"name": ["-north", "'=a", "'plain", "+1"], "y": 1})
    assert read_table(saved(typed.with_columns(name=inert(pl.col("name"))).write_csv())).rows() == typed.rows()


def test_more_words_for_no_value(saved):
    frame = read_table(saved("y;a\n1,5;k.A.\n-;2,5\n"), na=["K.A."], decimal="comma")
    assert frame.rows() == [(1.5, None), (None, 2.5)]
    with pytest.raises(ValueError, match="'point' or 'comma'"):
        read_table(saved(CLEAN), decimal="dot")


def test_a_span_is_its_start_and_a_53rd_week_keeps_its_place():
    spans = pl.Series(["13.01.2019 00:00 - 13.01.2019 01:00 (CET)", "2024-01-01/2024-01-07"])
    assert [to_times(spans[at : at + 1])[0] for at in range(2)] == [datetime(2019, 1, 13), datetime(2024, 1, 1)]
    weeks = to_times(pl.Series(["2025-51", "2025-52", "2025-53", "2026-01"]))
    assert weeks.is_sorted() and weeks.n_unique() == 4
    with pytest.raises(CellError, match="'2025-54'"):
        to_times(pl.Series("week", ["2025-52", "2025-54"]))


def test_a_folder_may_hold_a_writers_notes_partitions_and_a_later_column(tmp_path):
    for store, columns in (("01", {"y": [1.0]}), ("02", {"y": [2.0], "new": [3.0]})):
        (tmp_path / f"store={store}").mkdir()
        pl.DataFrame(columns).write_parquet(tmp_path / f"store={store}" / "0.parquet")
    for name in ("_common_metadata", "_SUCCESS", "store=01/.0.parquet.crc"):
        (tmp_path / name).write_text("notes")
    assert read_table(tmp_path).select("store", "y", "new").rows() == [("01", 1, None), ("02", 2, 3)]


def test_an_existing_file_wins_over_a_pattern(tmp_path):
    for name in ("run[1].parquet", "run1.parquet"):
        pl.DataFrame({"name": [name]}).write_parquet(tmp_path / name)
    assert scan_parquet(tmp_path / "run[1].parquet").collect().item() == "run[1].parquet"
    assert scan_parquet(str(tmp_path / "run?.parquet")).collect().item() == "run1.parquet"


def test_what_would_fill_the_memory_is_refused(saved, tmp_path, monkeypatch):
    with xlsxwriter.Workbook(tmp_path / "stray.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["y", "a"])
        sheet.write_row(1, 0, [1, 2])
        sheet.write(1_000_000, 16_000, "x")
    with pytest.raises(ValueError, match=r"stray cells.*row 1000001"):
        read_table(tmp_path / "stray.xlsx")
    monkeypatch.setattr("hedgerow.tables.sources.ANY_GROWTH_BYTES", 2**20)
    with pytest.raises(ValueError, match="unpacks to more than"):
        read_table(saved(gzip.compress(b"y,a\n" + b"1,2\n" * 2**20)))


def test_a_workbook_loses_nothing(tmp_path):
    def write(frame, file):
        writer_for(tmp_path / "out.xlsx")(frame.lazy(), file)

    with (tmp_path / "out.xlsx").open("wb") as file:
        write(pl.DataFrame({"a": [float("nan"), 1.0], "b": [float("inf"), 2.0], "c": [3, 4]}), file)
    assert read_table(tmp_path / "out.xlsx", text=["b"]).rows() == [(None, "inf", 3), (1, "2", 4)]
    with pytest.raises(ValueError, match="'note' has a cell of over 32,767"):
        write(pl.DataFrame({"note": ["x" * 40_000], "a": 1}), io.BytesIO())

    class Full(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"No space.*out\.xlsx"):
        write(pl.DataFrame({"a": [1]}), Full())


def _long_column(saved, cells, separator=","):
    """These cells as they are read, beside a column that counts them."""
    text = f"y{separator}a\n" + "".join(f"{at}{separator}{cell}\n" for at, cell in enumerate(cells))
    return open_table(saved(text)).frame["a"]


@pytest.mark.parametrize("early", ["", "NA"])
@pytest.mark.parametrize("late", ["", "NA", "n/a", "nan"])
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_measurements_take_any_empty_cell_below_the_sampled_rows(saved, early, late, separator, mark):
    cells = [early, *(f"{at}{mark}25" for at in range(100)), late]
    assert _long_column(saved, cells, separator).to_list() == [None, *(at + 0.25 for at in range(100)), None]


def test_a_point_below_the_sampled_decimal_commas_parts_thousands_or_is_refused(saved):
    cells = [f"{at},25" for at in range(100)]
    assert _long_column(saved, [*cells, "1.234", "1.234,5"], ";").to_list()[-3:] == [99.25, 1234.0, 1234.5]
    with pytest.raises(ValueError, match=r"line 102.*'1\.5' has a decimal point"):
        _long_column(saved, [*cells, "1.5"], ";")


@pytest.mark.parametrize(
    ("last", "ending"), [("2.5", [1.1, 2.5]), (" 2.5", [1.1, 2.5]), ("1.10", ["1.1", "1.10"]), ("007", ["1.1", "007"])]
)
def test_the_last_cell_of_a_long_column_can_make_it_labels(saved, last, ending):
    assert _long_column(saved, [*["1.1"] * 6000, last]).to_list()[-2:] == ending


@pytest.mark.parametrize(
    ("last", "ending"), [("7", [99, 7]), ("NA", [99, None]), ("0.5", [99.0, 0.5]), ("007", ["99", "007"])]
)
def test_whole_numbers_heed_a_cell_below_the_sampled_rows(saved, last, ending):
    assert _long_column(saved, [*range(100), last]).to_list()[-2:] == ending


def test_a_number_that_stands_for_no_value_is_empty_in_every_column(saved):
    table = open_table(saved("y,a\n1,0.25\n2,1.5\n3,2.5\n-999,-999\n"), na=["-999"])
    assert table.frame.row(3) == (None, None)
