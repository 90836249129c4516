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
from hedgerow.report.findings import verdict

NAMES = ("<script>document.title='run'</script>", r"$\frac$ 5", "_hidden", "予測")


def table(rows=200, errors=(1, 2, 3, 4), names=NAMES):
    rng = np.random.default_rng(0)
    y = 50 + 10 * np.sin(np.arange(rows) / 9)
    forecasts = {name: y + rng.normal(0, error, rows) for name, error in zip(names, errors, strict=False)}
    return pl.DataFrame({"time": np.datetime64("2020-01-01") + np.arange(rows), "y": y, **forecasts})


def page_of(frame, **options):
    return hr.combination_report(hr.combine(frame, history=True, **options), NAMES[0])


def lines_of(figure, panel=0):
    return {line.get_label(): line.get_data() for line in figure.axes[panel].lines}


def test_the_figures_show_the_results_on_real_dates():
    frame, settings = table().reverse(), dict(matplotlib.rcParams)
    result = hr.combine(frame.to_pandas(), method="mlpol", history=True)
    figures = hr.combination_report(result).figures
    lines = lines_of(figures["Forecast and outcome"])
    assert np.array_equal(lines["outcome"][0], frame["time"].reverse())
    assert np.array_equal(lines["outcome"][1], frame["y"].reverse())
    assert np.array_equal(lines["combined"][1], result.frame["combined"][::-1])
    lines = lines_of(figures["Regret and its bound"])
    assert lines["regret"][1][-1] == pytest.approx(result.certificate.regret)
    assert lines["bound"][1][-1] == pytest.approx(result.certificate.bound)
    bars = [bar.get_width() for bar in figures["Loss against each expert and the plain average"].axes[0].patches]
    assert bars[2:] == pytest.approx([np.sqrt(((frame[name] - frame["y"]) ** 2).mean()) for name in NAMES])
    assert figures["Weights over time"]._repr_html_().startswith('<img src="data:image/svg')
    assert dict(matplotlib.rcParams) == settings


def test_names_stay_text_in_the_figures():
    drawing = base64.b64decode(re.findall(r'base64,([^"]+)', page_of(table()).html())[1])
    texts = {"".join(node.itertext()).strip("\u200b") for node in ElementTree.fromstring(drawing).findall(".//{*}text")}
    assert set(NAMES[1:]) <= texts


def test_the_verdict_is_plain():
    text, good = verdict(hr.combine(table()))
    assert good
    assert text.startswith("The combination beat the plain average")
    twins = table().select("y", a=NAMES[0], b=NAMES[0])
    text, good = verdict(hr.combine(twins, method="mlpol"))
    assert not good
    assert text.startswith("The plain average did as well")
    opposed = twins.with_columns(b=2 * pl.col("y") - pl.col("a"))
    assert verdict(hr.combine(opposed.with_columns(b=pl.col("b") + 0.01), method="mlpol"))[0].startswith(
        "The plain average did better"
    )
    assert "only 5 outcomes" in verdict(hr.combine(table(5)))[0]


@pytest.mark.parametrize(("rows", "experts"), [(50_000, 3), (300, 400)])
def test_a_large_table_makes_a_small_page_that_hides_no_spike(rows, experts):
    frame = table(rows, [2] * experts, map("m{}".format, range(experts)))
    page = page_of(frame.with_columns(frame["y"].scatter(123, 5000)))
    assert len(page.html()) < 800_000
    assert lines_of(page.figures["Forecast and outcome"])["outcome"][1].max() == 5000
    assert page.sections[0].notes[0].startswith("row 123, column 'y'")


def test_quantiles_in_rows_are_drawn_as_bands_for_each_series():
    parts = [
        table(40).with_columns(pl.col(NAMES) + 8 * (level - 0.5), quantile_level=level, unique_id=pl.lit(name))
        for level in (0.1, 0.5, 0.9)
        for name in "ab"
    ]
    result = hr.combine(pl.concat(parts), quantiles="all", history=True)
    figure = hr.combination_report(result).figures["Forecast and outcome"]
    assert [axes.get_title("left") for axes in figure.axes] == ["a", "b"]
    assert [band.get_label() for band in figure.axes[0].collections] == ["0.1 to 0.9"]
    assert np.array_equal(lines_of(figure)["quantile 0.5"][1], result.frame["combined"][80:120])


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
    assert seen == {"title": NAMES[0], "scripts": 0, "drawn": [True] * 4, "fetched": 0, "overflow": 0}
    assert all(name in text for name in NAMES)
