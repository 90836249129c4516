import socket
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pytest
from distributed import Client
from forecast_tables import combined, panel

import hedgerow as hr
from hedgerow.forecasting.dataset import combine_dataset


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, threads_per_worker=1, set_as_default=False, **local) as client:
        yield client


@pytest.mark.parametrize(
    "options", [{}, {"pool": False}, {"by": "cutoff", "method": "gumbel"}, {"quantiles": [0.2, 0.8]}], ids=str
)
def test_threads_and_a_cluster_give_the_serial_result(client, monkeypatch, options):
    frame = panel(series=5)
    serial = hr.combine(frame, history=True, **options)
    monkeypatch.setattr("hedgerow.forecasting.running.parallel.LEAST_CELLS", 100)
    monkeypatch.setattr("hedgerow.forecasting.running.parallel.LEAST_CELLS_A_ROUND", 10)
    for executor in (None, client):
        result = hr.combine(frame, executor=executor, history=True, **options)
        assert result.frame.equals(serial.frame)
        assert result.summary() == serial.summary()
        np.testing.assert_array_equal(result.history.weights, serial.history.weights)


def test_a_daily_run_on_a_cluster(client, tmp_path):
    frame = panel()
    for part in (frame.filter(pl.col("cutoff") < 10), frame):
        result = hr.combine(part, state=tmp_path / "state", executor=client)
    np.testing.assert_array_equal(combined(result), combined(hr.combine(frame)))


@pytest.mark.parametrize("quantiles", [None, [0.2, 0.8]])
def test_workers_read_their_own_series(client, tmp_path, quantiles):
    frame = panel(series=5).sort("cutoff")
    frame[200, "y"] *= 1000
    for number, part in enumerate(frame.iter_slices(100)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    result = combine_dataset(tmp_path, executor=client, quantiles=quantiles)
    expected = hr.combine(frame, quantiles=quantiles)
    assert result.frame.collect().equals(expected.frame)
    assert result.summary() == expected.summary()
    assert [suspect.row for suspect in result.suspects] == [200]


def test_a_worker_names_the_row_of_the_whole_data_set(client, tmp_path):
    frame = panel(series=5)
    frame[300, "y"] = 0
    frame.write_parquet(tmp_path / "all.parquet")
    with pytest.raises(ValueError, match=r"row 300 .*divides"):
        combine_dataset(tmp_path / "all.parquet", executor=client, loss="percentage")


def test_a_forking_pool_is_refused_before_it_can_hang(tmp_path):
    with ProcessPoolExecutor(1, get_context("fork")) as pool, pytest.raises(ValueError, match="spawn"):
        combine_dataset(tmp_path, executor=pool)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("hedgerow.support.executors.CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"cannot reach a Dask scheduler at {address}"):
            hr.combine(panel(), scheduler=address)


def test_workers_know_classes_in_a_file_sorted_by_class(client, tmp_path, monkeypatch):
    monkeypatch.setattr("hedgerow.forecasting.dataset.SAMPLE_ROWS", 50)
    generator, (kind, series, time) = np.random.default_rng(0), (axis.ravel() for axis in np.indices((3, 4, 30)))
    chances = {name: generator.dirichlet([2, 2, 2], 120).T.ravel() for name in "abc"}
    outcomes = generator.multinomial(1, [0.5, 0.3, 0.2], 120).T.ravel()
    frame = pl.DataFrame({"unique_id": series, "ds": time, "kind": kind, "y": outcomes, **chances})
    frame.write_parquet(tmp_path / "all.parquet")
    issued = combine_dataset(tmp_path, by="kind", executor=client).frame.collect()["combined"].to_numpy()
    np.testing.assert_allclose(issued.reshape(3, -1).sum(axis=0), 1)
    np.testing.assert_array_equal(issued, combined(hr.combine(frame, by="kind")))
