"""Version 1's default is gone. What it issued, awaited and scored is kept, and the new one starts from its weights."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from version_1 import FIRST_DAY, FOLDER, FORECASTS, HALF, LATE, NEXT_DAY, OUTCOMES, STATES, continued, panel

import hedgerow as hr
from hedgerow.report.findings import guarantee

AS_SAVED = json.loads((FOLDER / "default_as_saved.json").read_text())
"""What release 0.1.0 reports on opening each file."""
DEFAULT_STATES = [name for name in STATES if "auto" in name]


@pytest.mark.parametrize("name", ["combiner_auto", "combiner_auto_late", "combiner_pinball_late"])
def test_a_combiner_starts_from_its_old_weights_and_regret(name):
    combiner, saved = hr.load(FOLDER / f"{name}.hedgerow"), AS_SAVED[name]
    np.testing.assert_allclose(combiner.weights(), saved["weights"], atol=0.02)
    assert combiner.predict_many(FORECASTS[HALF : HALF + 1]) == pytest.approx(saved["next"], abs=0.1)
    certificate = combiner.certificate()
    assert certificate.rounds == saved["rounds"]
    assert saved["regret"] - 1e-9 <= certificate.regret <= certificate.bound <= certificate.guarantee
    assert "earlier release" in certificate.claim


def test_a_combiner_finds_the_forecasts_that_the_old_default_issued():
    told, untold = (hr.load(FOLDER / "combiner_auto_late.hedgerow") for _ in range(2))
    issued = json.loads((FOLDER / "issued.json").read_text())[repr(told)]
    for t, prediction in zip(range(HALF - LATE, HALF), issued, strict=True):
        told.update(FORECASTS[t], OUTCOMES[t], prediction)
        untold.update(FORECASTS[t], OUTCOMES[t])
    assert told.certificate() == untold.certificate()
    assert told.certificate().rounds == HALF


@pytest.mark.parametrize("name", DEFAULT_STATES)
def test_a_state_keeps_what_was_issued_and_scored(name, tmp_path):
    state, saved = shutil.copy(FOLDER / f"{name}.state", tmp_path), AS_SAVED[name]
    same_day = hr.combine(panel(FIRST_DAY), state=state)  # every option comes from the state
    assert same_day.daily.issued == 0
    assert "earlier release's rows as measured" in guarantee(same_day)
    assert same_day.scores.combined.loss == pytest.approx(saved["loss"])
    if "quantile" not in name:  # the levels now share their weights
        np.testing.assert_allclose(same_day.weights.values, saved["weights"], atol=0.25)

    result, old = hr.combine(panel(NEXT_DAY), state=state), pl.DataFrame(continued(name)["forecasts"])
    was_issued = result.frame["cutoff"] <= FIRST_DAY
    assert result.frame.select(result.columns).filter(was_issued).equals(old.filter(was_issued))
    assert np.isfinite(result.frame.select(result.columns).to_numpy()).all()
    assert result.certificate.regret <= result.certificate.bound <= result.certificate.guarantee
