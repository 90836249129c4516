import pickle

import numpy as np
import pandas as pd
import pytest
from sktime.forecasting.naive import NaiveForecaster
from sktime.forecasting.online_learning import OnlineEnsembleForecaster

import hedgerow as hr
from hedgerow.integrations.sktime import CombinerAlgorithm

SERIES = pd.Series(10 + np.tile([0.0, 5, 2, 9], 12) + np.random.default_rng(0).normal(0, 0.1, 48))


def ensemble(**options):
    members = {"last": NaiveForecaster(), "mean": NaiveForecaster("mean"), "seasonal": NaiveForecaster(sp=4)}
    return OnlineEnsembleForecaster(list(members.items()), ensemble_algorithm=CombinerAlgorithm(3, **options))


@pytest.mark.parametrize("method", ["mlpol", "shannon"])
def test_the_forecaster_issues_what_a_combiner_would(method):
    forecaster, twin = ensemble(method=method).fit(SERIES[:8], fh=[1]), hr.Combiner(3, method=method)
    for t in range(8, 20):
        forecasts = [member.predict().item() for _, member in forecaster.forecasters_]
        assert forecaster.predict().item() == pytest.approx(twin.predict(forecasts))
        forecaster.update(SERIES[t : t + 1])
        twin.update(forecasts, SERIES[t])


@pytest.mark.parametrize("rows", [3, 36])  # three rows of three forecasters would hide a transposition
def test_an_update_of_many_rows_is_a_run(rows):
    forecaster, twin = ensemble().fit(SERIES[:8], fh=[1]), hr.Combiner(3, method="mlpol")
    forecaster.update(SERIES[8 : 8 + rows])
    twin.run([[SERIES[7], SERIES[:8].mean(), SERIES[4 + t % 4]] for t in range(rows)], SERIES[8 : 8 + rows])
    np.testing.assert_allclose(forecaster.ensemble_algorithm.weights, twin.weights())


def test_a_pickle_keeps_the_weights_and_a_clone_or_new_parameters_drop_them():
    forecaster = ensemble().fit(SERIES[:8], fh=[1]).update(SERIES[8:])
    assert pickle.loads(pickle.dumps(forecaster)).ensemble_algorithm.weights[2] > 0.8
    np.testing.assert_allclose(forecaster.clone().ensemble_algorithm.weights, 1 / 3)
    forecaster.set_params(ensemble_algorithm__loss="absolute")
    np.testing.assert_allclose(forecaster.ensemble_algorithm.weights, 1 / 3)


def test_auto_is_refused_because_its_weights_mislead_without_its_bias():
    forecasts, outcomes = np.random.default_rng(0).normal([5, 10, 20], 1, (2000, 3)), np.zeros(2000)
    auto = hr.Combiner(3)
    auto.run(forecasts, outcomes)
    assert auto.weights([5, 10, 20]) @ [5, 10, 20] > 4
    assert abs(auto.predict([5, 10, 20])) < 1
    with pytest.raises(ValueError, match="bias"):
        CombinerAlgorithm(3, method="auto")


def test_a_wrong_count_of_forecasters_is_named():
    with pytest.raises(ValueError, match=r"forecasters × rows.*\(2, any\), not \(3, 5\)"):
        CombinerAlgorithm(2).update(np.ones((3, 5)), np.ones(5))
