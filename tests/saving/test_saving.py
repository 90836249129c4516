import copy
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS
from hedgerow.support import files

LOSSES = np.random.default_rng(0).random((200, 3))


def make(kind, potential):
    if kind == "experts":
        return hr.Experts(["a", "b", "c"], potential=potential, prior=[3, 2, 1], seed=0)
    options = {"potential": potential, "floor": 0.01, "wait": 4, "missing": 0, "seed": 0}
    return (
        hr.Bandit(["a", "b", "c"], **options) if kind == "bandit" else hr.BanditWithExperts(2, list("abc"), **options)
    )


def play(learner, rounds):
    """Rounds with masks, and with feedback that is late or never comes."""
    history = []
    for t in rounds:
        allowed = ["a", "c"] if t % 4 == 3 else None
        if isinstance(learner, hr.Experts):
            history += [learner.choose(allowed), learner.update(LOSSES[t], allowed)]
            continue
        advice = [] if isinstance(learner, hr.Bandit) else [["abc"[t % 3], LOSSES[t] / LOSSES[t].sum()]]
        history += learner.choose(*advice, allowed=allowed)
        if t >= 3 and t % 5:
            learner.update(t - 3, loss=LOSSES[t, 0])
    return [*history, learner.certificate().bound]


@pytest.mark.parametrize("potential", POTENTIALS)
@pytest.mark.parametrize("kind", ["experts", "bandit", "router"])
def test_every_copy_resumes_bit_for_bit(kind, potential, tmp_path):
    learner = make(kind, potential)
    play(learner, range(100))
    learner.save(tmp_path / "learner")
    copies = [hr.load(tmp_path / "learner"), pickle.loads(pickle.dumps(learner)), copy.deepcopy(learner)]
    expected = play(learner, range(100, 200))
    assert [play(other, range(100, 200)) for other in copies] == [expected] * 3


def test_a_new_process_resumes_bit_for_bit(tmp_path):
    bandit = hr.Exp3(500, seed=0)
    losses = np.random.default_rng(0).random((200, 500))
    bandit.run(losses[:100])
    bandit.choose()
    bandit.save(tmp_path / "bandit")
    program = (
        "import sys, numpy as np, hedgerow as hr; bandit = hr.load(sys.argv[1]); bandit.update(100, loss=1);"
        "print(bandit.run(np.random.default_rng(0).random((200, 500))[100:]).probabilities.tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", program, tmp_path / "bandit"], capture_output=True, check=True)
    bandit.update(100, loss=1)
    assert json.loads(printed.stdout) == bandit.run(losses[100:]).probabilities.tolist()


@pytest.mark.parametrize("kind", ["experts", "bandit", "router"])
def test_files_of_format_1_keep_opening(kind, fixtures):
    fresh = make(kind, "tsallis")
    play(fresh, range(100))
    stored = hr.load(fixtures / f"{kind}-v1.hedgerow")
    expected = [x if isinstance(x, str) else pytest.approx(x) for x in play(fresh, range(100, 200))]
    assert play(stored, range(100, 200)) == expected


def test_damage_anywhere_is_refused_by_name_or_harmless(tmp_path):
    learner, path = make("bandit", "shannon"), tmp_path / "hurt.hedgerow"
    play(learner, range(10))
    learner.save(path)
    content, refused = path.read_bytes(), 0
    flips = [content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in range(0, len(content), 23)]
    for damaged in (b"", content[:-30], pickle.dumps(learner), *flips):
        path.write_bytes(damaged)
        try:
            loaded = hr.load(path)
        except ValueError as error:
            assert "hurt.hedgerow" in str(error)
            refused += 1
        else:  # the bit was in a field of the zip that carries nothing
            assert loaded.certificate() == learner.certificate()
    assert refused > 0.8 * len(flips)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"version": 99, "parts": [], "body": None}, "upgrade hedgerow"),
        ({"version": 1, "parts": [], "body": {"object": ["load", {}]}}, "not a saved hedgerow file"),
    ],
)
def test_only_known_versions_and_classes_load(document, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr("hedgerow.json", json.dumps(document))
    with pytest.raises(ValueError, match=message):
        hr.load(tmp_path / "file")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    hr.Experts(2).save(tmp_path / "learner")
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        hr.Experts(3).save(tmp_path / "learner")
    assert hr.load(tmp_path / "learner").experts == [0, 1]
    assert [path.name for path in tmp_path.iterdir()] == ["learner"]
