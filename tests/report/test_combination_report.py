import base64
import html
import json
import os
import re
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest

import hedgerow as hr
from hedgerow.report.findings import guarantee

NAMES = ("<script>document.title='run'</script>", r"$\frac$ 5", "_hidden", "予測")


def table(rows=200, errors=(1, 2, 3, 4), names=NAMES):
    rng = np.random.default_rng(0)
    y = 50 + 10 * np.sin(np.arange(rows) / 9)
    forecasts = {name: y + rng.normal(0, error, rows) for name, error in zip(names, errors, strict=False)}
    return pl.DataFrame({"time": np.datetime64("2020-01-01") + np.arange(rows), "y": y, **forecasts})


def page_of(frame, **options):
    return hr.combination_report(hr.combine(frame, history=True, **options), NAMES[0])


def lines_of(figure):
    return {line.get_label(): line.get_data() for line in figure.axes[0].lines}


def section(page, heading):
    return next(section for section in page.sections if section.heading == heading)


def shops(cutoffs=30):
    """Two shops that sell nothing, a large one, one whose best model stands out, and one where it stops doing so."""
    rng, parts = np.random.default_rng(0), []
    cutoff, ahead = (axis.ravel() for axis in np.indices((cutoffs, 2)))
    time, late = cutoff + ahead + 1, cutoff >= cutoffs // 2
    sizes = {"a1": 0, "a2": 0, "large": 1000, "sharp": 1, "turned": 1, **{f"usual{at}": 1 for at in range(4)}}
    for name, size in sizes.items():
        y = size * rng.normal(20, 3, cutoffs + 3)[time]
        first = {"sharp": 0.01, "turned": np.where(late, 9, 1)}.get(name, 1)
        others = 6 if name == "sharp" else 2
        errors = {"p": first, "q": others, "r": others}
        models = {model: y + size * error * rng.normal(size=len(y)) for model, error in errors.items()}
        outcomes = pl.Series(np.where(time < cutoffs, y, np.nan), nan_to_null=True)
        parts.append(pl.DataFrame({"unique_id": name, "cutoff": cutoff, "ds": time, "y": outcomes, **models}))
    return pl.concat(parts)


def test_the_figures_show_the_results_on_real_dates():
    frame, settings = table().reverse(), dict(matplotlib.rcParams)
    result = hr.combine(frame.to_pandas(), history=True)
    figures = hr.combination_report(result).figures
    lines = lines_of(figures["Forecast and outcome"])
    assert np.array_equal(lines["outcome"][0], frame["time"].reverse())
    assert np.array_equal(lines["outcome"][1], frame["y"].reverse())
    assert np.array_equal(lines["combined"][1], result.frame["combined"][::-1])
    bars = [bar.get_width() for bar in figures["Latest weights"].axes[0].patches]
    assert sorted(bars) == pytest.approx(sorted(result.weights.values[0]))
    assert figures["Weights over time"]._repr_html_().startswith('<img src="data:image/svg')
    assert dict(matplotlib.rcParams) == settings


def test_a_panels_report_opens_with_the_forecasts_and_draws_the_series_that_matter():
    result = hr.combine(shops(), history=True)
    page = hr.combination_report(result)
    assert [section.heading for section in page.sections if section.heading != "Check these"][:7] == [
        "Forecasts to act on", "Forecast and outcome", "Scores", "Score by horizon", "Gains over the series",
        "Calibration", "Weights",
    ]  # fmt: skip
    latest = result.frame.filter(unique_id="large", cutoff=29)["combined"]
    pending = page.sections[0].table
    assert len(pending.rows) == 2 * 9
    assert pending.rows[:2] == [["large", str(30 + at), f"{value:,.0f}"] for at, value in enumerate(latest)]
    charts = section(page, "Forecast and outcome").panels
    titles = [figure.axes[0].get_title("left").split(";")[0] for figure in charts.values()]
    assert titles[:3] == ["large\nlargest", "sharp\nbest", "turned\nworst"]
    assert not {"a1", "a2"} & set(charts)
    changes = lines_of(page.figures["Score by horizon"])["median"][1]
    assert changes == pytest.approx(result.by_horizon["vs_median"].to_numpy() - 1)


def test_with_a_state_the_report_covers_every_run(tmp_path):
    frame = shops(12).filter(pl.col("unique_id").is_in(["large", "sharp"]))
    for first, last in ((0, 9), (10, 10), (11, 11)):
        day = frame.filter(pl.col("cutoff").is_between(first - 2, last))
        day = day.with_columns(y=pl.when(pl.col("ds") <= last).then("y"))
        result = hr.combine(day, state=tmp_path / "state", history=last == 11)
    pages = hr.combination_report(result), page_of(frame)
    for heading in ("Forecasts to act on", "Scores"):
        assert section(pages[0], heading).table == section(pages[1], heading).table
    assert lines_of(pages[0].figures["large"])["outcome"][0].tolist() == list(range(1, 14))


def test_names_stay_text_in_the_figures():
    frame = pl.concat([table(30).with_columns(unique_id=pl.lit(f"{name}!")) for name in NAMES])
    drawings = map(base64.b64decode, re.findall(r'base64,([^"]+)', page_of(frame).html()))
    nodes = (node for drawing in drawings for node in ElementTree.fromstring(drawing).findall(".//{*}text"))
    texts = {"".join(node.itertext()).strip("\u200b") for node in nodes}
    assert {*NAMES[1:], *(f"{name}!" for name in NAMES)} <= texts


@pytest.mark.parametrize(("frame", "look"), [(table(), "verdict"), (table(2), "verdict undecided")])
def test_the_verdict_has_its_colour(frame, look):
    assert f'<p class="{look}">' in page_of(frame).html()


@pytest.mark.parametrize("method", ["auto", "mlpol"])
@pytest.mark.parametrize(("loss", "measure"), [("square", "rmse"), ("absolute", "mae")])
def test_the_guarantee_is_a_true_sentence_in_the_users_units(method, loss, measure):
    result = hr.combine(table(errors=(0.01, 30, 30, 30)), method=method, loss=loss)
    name, most = re.fullmatch(r"Guaranteed .*'s (\w+) is at most ([\d.]+) above .*", guarantee(result)).groups()
    own, best = (getattr(score, measure) for score in (result.scores.combined, result.scores.best_expert))
    power = 2 if loss == "square" else 1
    promised = (best**power + result.certificate.guarantee / 200) ** (1 / power) - best
    assert name == measure.upper()
    assert 0 < own - best <= promised <= float(most) <= 1.01 * promised


def test_a_benchmark_that_cannot_be_compared_is_pointed_out():
    page = page_of(table(40).with_columns(old=pl.lit(None, pl.Float64)), benchmark="old")
    assert "'old' has no forecast" in section(page, "Check these").notes[-1]


def test_intervals_on_too_little_history_are_pointed_out():
    page = page_of(table(10), quantiles=[0.1, 0.5, 0.9])
    assert "too little history" in section(page, "Check these").notes[-1]


@pytest.mark.parametrize(("rows", "experts"), [(50_000, 3), (300, 400)])
def test_a_large_table_makes_a_small_page_that_hides_no_spike(rows, experts):
    frame = table(rows, [2] * experts, map("m{}".format, range(experts)))
    page = page_of(frame.with_columns(frame["y"].scatter(123, 5000)))
    assert len(page.html()) < 800_000
    assert lines_of(page.figures["Forecast and outcome"])["outcome"][1].max() == 5000
    assert section(page, "Check these").notes[0].startswith("row 123, column 'y'")


def test_quantiles_in_rows_are_drawn_as_bands_for_each_series():
    parts = [
        table(40).with_columns(pl.col(NAMES) + 8 * (level - 0.5), quantile_level=level, unique_id=pl.lit(name))
        for level in (0.1, 0.5, 0.9)
        for name in "ab"
    ]
    result = hr.combine(pl.concat(parts), quantiles="all", history=True)
    figure = hr.combination_report(result).figures["a"]
    assert [band.get_label() for band in figure.axes[0].collections] == ["80%"]
    assert np.array_equal(lines_of(figure)["q0.5"][1], result.frame["combined"][80:120])


def test_a_report_needs_the_history():
    with pytest.raises(ValueError, match="history=True"):
        hr.combination_report(hr.combine(table()))


PROBE = """<iframe src="report.html" width="400" height="600" onload="const page = this.contentDocument;
document.body.textContent = JSON.stringify({
  title: page.title, scripts: page.scripts.length, text: page.body.textContent,
  drawn: [...page.images].map(image => image.naturalWidth > 0),
  fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth})"></iframe>"""


def test_chromium_draws_the_page_offline_at_a_phones_width(chromium, tmp_path):
    page_of(table()).save(tmp_path / "report.html")
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))
    text = seen.pop("text")
    assert seen == {"title": NAMES[0], "scripts": 0, "drawn": [True] * 5, "fetched": 0, "overflow": 0}
    assert all(name in text for name in NAMES)


def test_no_line_is_drawn_across_a_gap_between_seasons():
    times = np.r_[0:30, 200:230]
    frame = pl.DataFrame({"time": times, "y": np.sin(times), "a": np.sin(times) + 0.1, "b": np.cos(times)})
    axes = hr.combination_report(hr.combine(frame, history=True)).figures["Forecast and outcome"].axes[0]
    assert [np.ptp(line.get_xdata()) for line in axes.lines] == [29] * 4


def test_the_best_and_worst_charts_go_by_the_per_cent_in_their_titles():
    """A series that hardly moves has large scaled errors, and so would gain or lose most in absolute terms."""
    generator, parts = np.random.default_rng(0), []
    for name, swing, bad in (("calm", 0.01, 2.0), ("lively", 100.0, 30.0), ("even", 50.0, 1.0)):
        y = 1000 + swing * generator.normal(size=200)
        models = {f"m{at}": y + size * generator.normal(size=200) for at, size in enumerate((1.0, bad, bad))}
        parts.append(pl.DataFrame({"unique_id": name, "ds": np.arange(200), "y": y, **models}))
    result = hr.combine(pl.concat(parts), history=True, method="mlpol")
    gains = result.by_series.with_columns(gain=pl.col("median") - pl.col("combined"))
    assert (gains.sort("gain")["unique_id"][-1], gains.sort("vs_median")["unique_id"][0]) == ("calm", "lively")
    charts = section(hr.combination_report(result), "Forecast and outcome").panels
    assert "best" in charts["lively"].axes[0].get_title("left")
    assert "worst" in charts["even"].axes[0].get_title("left")
