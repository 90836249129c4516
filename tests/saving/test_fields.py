"""Saved data depends on declared names, and on nothing private."""

import copy
import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from scipy import stats

import hedgerow as hr
from hedgerow.saving import migrations
from hedgerow.saving.archive import from_bytes, to_bytes
from hedgerow.saving.fields import Record, Records, Rows


def edited(content, edit):
    """A saved file after `edit` has changed its top object's encoded fields."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer, "w") as new:
        document = json.loads(old.read("hedgerow.json"))
        edit(document["body"]["object"][1])
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == "hedgerow.json" else old.read(name))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fields: fields.pop("generator"), "Experts lacks the field 'generator'"),
        (lambda fields: fields.update(colour=1), "Experts has the unknown field 'colour'"),
        (lambda fields: fields["tallies"]["floats"][0].__setitem__(0, "turns"), "lacks the field 'rounds'"),
    ],
)
def test_an_absent_or_unknown_field_is_refused_by_name(edit, message):
    with pytest.raises(ValueError, match=message):
        from_bytes(edited(to_bytes(hr.Experts(2)), edit), source="file")


@pytest.mark.parametrize(
    ("edit", "message"),
    [(lambda fields: fields.pop("_tallies"), "lacks the field '_tallies'"), (lambda fields: fields.update(_x=1), "_x")],
)
def test_so_is_one_in_version_1(edit, message, fixtures):
    with pytest.raises(ValueError, match=message):
        from_bytes(edited((fixtures / "experts-v1.hedgerow").read_bytes(), edit), source="file")


@pytest.mark.parametrize(("kind", "rows"), [(Record, [(1.5, 2)]), (Records, [(1.5, 2), (3.5, 4)])])
def test_records_come_back_by_name_whatever_their_order(kind, rows):
    before = np.array(rows, [("floor", "f8"), ("heard", "i8")])
    saved = kind("attribute", before.dtype).pack(before)
    after = kind("attribute", np.dtype([("heard", "i8"), ("floor", "f8")])).unpack(saved)
    assert after.tolist() == [row[::-1] for row in rows]
    with pytest.raises(ValueError, match="lacks the field 'issued' and has the unknown field 'heard'"):
        kind("attribute", np.dtype([("issued", "i8"), ("floor", "f8")])).unpack(saved)


def test_a_record_may_hold_an_array_and_skip_an_address():
    before = np.array([([1, 2], 7)], [("sums", "f8", 2), ("address", "i8")])
    for kind in (Record, Records):
        field = kind("attribute", before.dtype, skip=["address"])
        saved = field.pack(before)
        assert not np.shares_memory(saved["sums"], before)
        assert field.unpack(saved).tobytes() == np.array([([1, 2], 0)], before.dtype).tobytes()


def test_rows_come_back_by_name_whatever_their_order():
    saved = Rows("attribute", 3, low=0, high=1).pack(np.array([[1.0], [2.0], [9.0]]))
    assert Rows("attribute", 3, high=0, low=2).unpack(saved).tolist() == [[2], [0], [1]]


def test_a_private_attribute_must_be_declared_and_a_users_is_kept():
    learner = hr.Experts(2)
    learner.note = {"team": "search"}
    for twin in (from_bytes(to_bytes(learner), source="file"), pickle.loads(pickle.dumps(learner)), copy.copy(learner)):
        assert twin.note == {"team": "search"}
    learner._forgotten = 1
    with pytest.raises(ValueError, match="unknown field '_forgotten'"):
        to_bytes(learner)


def test_a_pickle_goes_through_later_migrations_and_a_later_one_is_refused(monkeypatch):
    def rename_arms(saved):
        saved.fields["names"] = [name.upper() for name in saved.fields["names"]]

    content = pickle.dumps(hr.Bandit(["a", "b"]))
    with monkeypatch.context() as later:
        later.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, [{"Roster": rename_arms}]])
        later.setattr("hedgerow.saving.archive.VERSION", migrations.VERSION + 1)
        assert pickle.loads(content).arms == ["A", "B"]
        content = pickle.dumps(hr.Bandit(2))
    with pytest.raises(ValueError, match="upgrade hedgerow"):
        pickle.loads(content)


class Owned(hr.Bandit):
    owner = None


def test_a_subclass_keeps_its_attributes_and_what_they_share(tmp_path):
    bandit = Owned(2, potential=hr.Noise(stats.logistic()), seed=0)
    bandit.owner = {"bandit": bandit}
    (tmp_path / "new").write_bytes(pickle.dumps(bandit.owner))
    owner = hr.load_pickle(tmp_path / "new")
    assert type(owner["bandit"]) is Owned and owner["bandit"].owner is owner
    assert owner["bandit"].choose() == bandit.choose()


def test_a_pickle_opens_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    content = pickle.dumps([hr.Tsallis(0.25), hr.Ball(2)])
    printed = subprocess.run([sys.executable, "-c", program], input=content, capture_output=True, check=True)
    assert printed.stdout.decode().strip() == repr([hr.Tsallis(0.25), hr.Ball(2)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"chedgerow.forecasting.result\nScores\n.", "holds a Scores of release 0.1.0"),
        (b"cjoblib.numpy_pickle\nNumpyArrayWrapper\n.", "was written by joblib"),
    ],
)
def test_an_old_pickle_that_cannot_be_converted_says_why(content, message, tmp_path):
    (tmp_path / "old").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        hr.load_pickle(tmp_path / "old")


def test_what_is_no_pickle_is_refused_by_name(tmp_path):
    hr.Experts(2).save(tmp_path / "learner")
    with pytest.raises(ValueError, match="learner is damaged or is not a pickle"):
        hr.load_pickle(tmp_path / "learner")
