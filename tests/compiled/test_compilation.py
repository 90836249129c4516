import gc
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy.special import cython_special

import hedgerow
from hedgerow.compiled.jit import compact_kernel, inline, kernel, lean_kernel
from hedgerow.compiled.ranks import BLOCK
from hedgerow.compiled.vector_math import all_valid, fast_exp, fast_log
from hedgerow.forecasting.methods.rows import sort_awake
from hedgerow.learners.core.leader_kernels import shifted_sum

PROGRAM = "import hedgerow as hr; print(hr.Shannon().probabilities([0, 1]).round(3))"


@pytest.fixture
def installed(tmp_path):
    """Run a program against a copy of the package that has no compiled code."""
    shutil.copytree(Path(hedgerow.__file__).parent, tmp_path / "hedgerow", ignore=shutil.ignore_patterns("__pycache__"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}

    def run(program=PROGRAM, **variables):
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), "compiling" in done.stderr

    return run


def test_only_the_first_process_compiles_and_an_edit_to_a_callee_is_seen(installed, tmp_path):
    assert installed() == ("[0.731 0.269]", True)
    assert installed() == ("[0.731 0.269]", False)
    callee = tmp_path / "hedgerow/compiled/vector_math.py"
    callee.write_text(callee.read_text("utf-8").replace("greater(x, -709.0)", "greater(2 * x, -709.0)"), "utf-8")
    assert installed() == ("[0.881 0.119]", True)


def test_it_runs_where_no_cache_can_be_written(installed, tmp_path):
    for folder in [path for path in (tmp_path / "hedgerow").glob("**") if path.is_dir()]:
        (folder / "__pycache__").write_text("a file in the way stops even root")
    blocked = str(tmp_path / "hedgerow/__pycache__")
    assert installed(HOME=blocked, XDG_CACHE_HOME=blocked)[0] == "[0.731 0.269]"


def test_it_runs_with_the_compiler_off(installed):
    program = (
        "import hedgerow as hr; rows = [[0, 1, 0.5]] * 5;"
        "print(hr.Experts(3, potential='laplace').run(rows).losses.sum());"
        "print(hr.Bandit(3, seed=0).run(rows).probabilities[-1])"
    )
    rows = [[0, 1, 0.5]] * 5
    compiled = [
        hedgerow.Experts(3, potential="laplace").run(rows).losses.sum(),
        hedgerow.Bandit(3, seed=0).run(rows).probabilities[-1],
    ]
    assert [float(word) for word in installed(program, NUMBA_DISABLE_JIT="1")[0].split()] == pytest.approx(compiled)


def test_no_field_of_a_record_is_hidden_when_the_compiler_is_off():
    """Numba reads `record.shape` as the field, and NumPy as its own attribute."""
    package, fields = Path(hedgerow.__file__).parent, set()
    for path in package.rglob("*.py"):
        if "np.record" in path.read_text(encoding="utf-8"):
            module = importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
            fields.update(*(kind.names or () for kind in vars(module).values() if isinstance(kind, np.dtype)))
    assert "total_weight" in fields
    assert not fields & set(dir(np.record))


def test_help_and_the_learners_import_only_what_they_need(installed):
    loaded = "; import sys; print(sorted({'numba', 'polars', 'matplotlib', 'pandas'} & set(sys.modules)))"
    assert installed("from hedgerow.cli import app; app(['--help'], standalone_mode=False)" + loaded)[0].endswith("[]")
    assert installed("from hedgerow import Bandit, Experts, LinearModel" + loaded)[0] == "['numba']"


@lean_kernel
def exp_and_log(x, exps, logs):
    for i in range(len(x)):
        exps[i] = fast_exp(x[i])
        logs[i] = fast_log(exps[i] + 1e-300)


def test_the_vectorised_exp_and_log_match_numpy():
    x = np.r_[np.linspace(-680, 700, 10_001), np.linspace(-1, 1, 10_001), -1e300]
    exps, logs = np.empty((2, len(x)))
    exp_and_log(x, exps, logs)
    assert np.all(np.abs(exps - np.exp(x)) <= (2e-15 + 1e-16 * np.abs(x)) * np.exp(x))
    np.testing.assert_allclose(logs, np.log(exps + 1e-300), rtol=1e-15)


@lean_kernel
def is_valid(values):
    return all_valid(values)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf, -1.1e100])
def test_the_fast_math_flags_keep_the_check_in_every_lane(fault):
    assert is_valid(np.full(67, 1e100))
    assert not any(is_valid(np.where(np.arange(67) == at, fault, 1.0)) for at in range(67))


@lean_kernel
def shifted_sums(total, shift, addend):
    return shifted_sum(total, shift, addend), shifted_sum(addend, -total, -total)


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="a piece is then a plain function")
def test_python_cannot_call_a_piece():
    with pytest.raises(TypeError, match="fast_exp is an @inline piece"):
        fast_exp(1.0)


def test_a_piece_keeps_its_order_inside_a_kernel_that_may_reorder():
    assert shifted_sums(1e20, 1e20, 1.0) == (1.0, 0.0)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_scipys_functions_have_the_signature_that_kernels_call_them_by(name):
    assert '"double (double, double, int __pyx_skip_dispatch)"' in repr(cython_special.__pyx_capi__[name])


@pytest.mark.parametrize("damage", [lambda content: content[: len(content) // 2], lambda content: bytes(len(content))])
def test_a_damaged_cache_is_compiled_again(damage, tmp_path, monkeypatch):
    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert lean_kernel(double)(2) == 4
    for pattern in ("*.nbc", "*.nbi"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(damage(file.read_bytes()))
        assert lean_kernel(double)(2) == 4


def test_a_change_in_numbas_private_hooks_is_not_hidden(monkeypatch):
    monkeypatch.delattr(numba.core.caching.Cache, "_load_overload")
    with pytest.raises(AttributeError, match="_load_overload"):
        lean_kernel(lambda x: x)(1)


@pytest.mark.parametrize("compiled", [kernel, lean_kernel, compact_kernel])
def test_a_piece_is_compiled_once_however_it_is_reached(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    at = inline(lambda values, k: max(values[k], 0.0))
    ends = inline(lambda values: at(values, 0) + at(values, -1))
    total = compiled(lambda values: ends(values) + at(values, len(values) // 2))
    assert total(np.array([1.0, 10.0, -5.0])) == 11
    assert len(at.signatures) == 1


@pytest.mark.parametrize("collecting", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was_even_after_an_error(collecting):
    faulty = inline(lambda x: x.no_such_field)
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            lean_kernel(lambda x: faulty(x))(1)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


@lean_kernel
def shuffle_about(cube, counts, records, i, j):
    """Every kind of index that `DirectIndexing` takes, and some that it leaves to Numba."""
    plane, row = cube[i], cube[i, j]
    counts[np.uint8(1)] = 7.9
    counts[j] += plane.size + row.size + plane.shape[1] + plane.strides[0] + row.strides[0]
    cube[j, i, -1] = counts[j]
    records[i].pair[j] = plane[j, 1] + row[i] + plane[:, 2][j] + cube[i, 1:][-1, 0] + row[::-1][1]


@pytest.mark.parametrize(("i", "j"), [(0, 1), (1, 0), (-1, 1), (1, -2), (-2, -1)])
def test_indexing_means_what_it_does_in_numpy(i, j):
    def after(function):
        records = np.zeros(3, (np.record, [("flag", "?"), ("pair", "f8", (2,))]))
        arrays = np.arange(60.0).reshape(3, 4, 5) ** 2, np.arange(4, dtype=np.int16), records
        function(*arrays, i, j)
        return arrays[0].tolist(), arrays[1].tolist(), records["pair"].tolist()

    assert after(shuffle_about) == after(getattr(shuffle_about, "py_func", shuffle_about))


@lean_kernel
def sorted_awake(x, order):
    return sort_awake(x, order)


@pytest.mark.parametrize("size", [1, 2, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK + 5, 1000])
def test_ranking_in_blocks_is_a_stable_sort(size):
    generator = np.random.default_rng(size)
    plain, special = generator.normal(size=size), generator.choice([np.nan, -np.inf, -1, -0.0, 0, 2, np.inf], size)
    # Single precision tells few of the others apart.
    for x in (plain, special, plain.round() + 1e-12 * plain[::-1], 1e50 * plain, 1e-60 * plain, np.r_[1e20, plain[1:]]):
        order = np.full(2 * size, 99, np.uint32)
        count = sorted_awake(x, order)
        assert order[:count].tolist() == [i for i in np.argsort(x, kind="stable") if not np.isnan(x[i])]


def test_a_row_too_long_to_rank_is_sorted():
    x, order = np.random.default_rng(0).choice([np.nan, *range(300)], 2500), np.empty(5000, np.int64)
    count = sorted_awake(x, order)
    assert sorted(order[:count]) == np.flatnonzero(~np.isnan(x)).tolist()
    assert np.all(np.diff(x[order[:count]]) >= 0)
