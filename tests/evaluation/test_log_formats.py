import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import vowpalwabbit
from vowpalwabbit import dftovw

import hedgerow as hr
from hedgerow.evaluation import sources

CSV = "arm,probability,reward\n1,0.8,1\n2,0.2,0.2\n1,0.8,0\n1,0.8,1\n"
DECISIONS = [(1, 1, 0.8), (2, 0.2, 0.2), (1, 0, 0.8), (1, 1, 0.8)]


def event(action, cost, probability, **more):
    label = {"_label_cost": cost, "_label_probability": probability, "_label_Action": action, "_labelIndex": action - 1}
    context = {"c": {"_multi": [{"x": 1}, {"y": 1}]}}
    return json.dumps({**label, "a": [action, 3 - action], **context, "p": [probability, 1 - probability], **more})


def block(action, cost, probability, actions=2, shared="shared |user id=1\n"):
    return shared + "".join(f"0:{cost}:{probability} " * (at == action) + "|a x\n" for at in range(1, actions + 1))


FILES = {
    "plain": CSV,
    "open bandit": CSV.replace("arm,probability,reward", "item_id,propensity_score,click"),
    "open bandit, renamed": CSV.replace("arm,probability", "action,pscore"),
    "open bandit, as its manual has it": CSV.replace("arm,probability,reward", "item_id,action_prob,click"),
    "pandas lists": CSV.replace("\n", ",\"['1', '2']\"\n").replace("\"['1', '2']\"", "available", 1),
    "json array": json.dumps([{"arm": a, "reward": r, "prob": p, "id": 10**50} for a, r, p in DECISIONS], indent=2),
    "vw, tags with colons": "1 2 | x\n" + "".join(f"{a}:{c}:{p} '12:30 | x\n" for a, c, p in DECISIONS),
    "dsjson, capitals": "\n".join(event(*it).replace("_cost", "_Cost").replace("_prob", "_Prob") for it in DECISIONS),
    "european": "Run 7\n\n" + CSV.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;\r\n",
    "bars": CSV.replace(",", "|"),
    "pending": CSV + "2,0.5,\n",
    "utf-16": CSV.encode("utf-16"),
    "cp1252": CSV.replace("\n", ",é\n").encode("cp1252"),
    "gzip": gzip.compress(CSV.encode(), mtime=0),
    "vw": "".join(f"{a}:{c}:{p} | x:1 y\n" for a, c, p in DECISIONS),
    "vw, tags and tests": "\ufeff| x\n" + "".join(f"{a}:{c}:{p} {3 - a} id|n x |m y\r\n" for a, c, p in DECISIONS),
    "vw, blocks": "\n".join(block(*decision) for decision in DECISIONS),
    "vw, bare blocks": "\n".join(block(*decision, shared="") for decision in reversed(DECISIONS)),
    "vw, blocks that open with namespaces": "\n".join(
        block(*decision, shared="").replace("|a x", "|a x |b y |c z") for decision in sorted(DECISIONS)[::-1]
    ),
    "vw, for --eval": "".join(f"2 {a}:{c}:{p} 'tag | x\n" for a, c, p in DECISIONS),
    "dsjson, other lines": "".join(f"[batch 7]\n{event(*decision)}\n# done\n" for decision in DECISIONS),
    "dsjson, an index alone": "\n".join(event(*decision, _label_Action=0) for decision in DECISIONS),
    "whole numbers with a point": CSV.replace("1,0.8,0", "1.0,0.8,0"),
    "dsjson": "\n".join([*(event(*decision) for decision in DECISIONS), event(1, 9, 0.5, _skipLearn=True), "{}"]),
}


def written(tmp_path, content):
    path = tmp_path / "log"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_known_answer(tmp_path, kind):
    result = hr.evaluate(written(tmp_path, FILES[kind]), 1)
    assert (result.rows, result.ips.value, result.snips.value) == pytest.approx((4, 0.625, 2 / 3))
    assert result.outcome == ("loss" if kind.startswith(("vw", "dsjson")) else "reward")
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


@pytest.mark.parametrize("method", ["write_parquet", "write_excel", "write_ndjson", "write_ipc"])
def test_other_tables(tmp_path, method):
    getattr(pl.read_csv(CSV.encode()), method)(tmp_path / "log.xlsx")
    assert hr.evaluate(tmp_path / "log.xlsx", 1).ips.value == pytest.approx(0.625)


def test_a_shared_line_is_no_action_and_pdrop_is_a_weight(tmp_path):
    assert list(hr.evaluate(written(tmp_path, block(4, 1, 0.5, actions=4)))) == ["1", "2", "3", "4"]
    result = hr.evaluate(written(tmp_path, f"{event(1, 1, 0.5, pdrop=0.75)}\n{event(1, 0, 0.5)}"), 1)
    assert result.snips.value == pytest.approx(4 / 5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV + "1,0,1\n", "line 6, column 'probability': a probability must be above 0"),
        (CSV + "\n1,1.5,\n", "line 7, column 'probability': .*not '1.5'"),
        (CSV + "1,,1\n", "line 6, column 'probability': it is empty"),
        (CSV + ",0.5,1\n", "line 6, column 'arm': it is empty"),
        (CSV + "1,0.5,yes\n", "line 6, column 'reward': 'yes' is not a number"),
        (CSV + "1,0.5,inf\n", "line 6, column 'reward'"),
        (CSV.replace("probability", "p"), "no column 'probability'"),
        ("arm,probability,reward\n", "no decision"),
        ("", "no table"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "ended before"),
        ("1:1:0.5 | x\n\n1:1:0 | x\n", "line 3, column 'probability'"),
        ("1:1:0.5 | x\n1:nan:0.5 | x\n", "line 2, column 'loss'"),
        ("1:1:0.5 | x\n1:1 | x\n", "line 2: '1:1' is not action:cost:probability"),
        ("1:1:0.5 | x\n0:1:0.5 | x\n", "line 2: actions are numbered from 1"),
        (block(1, 0, 0.5) + "\n" + block(2, 0, 2), "line 7, column 'probability'"),
        (block(1, 0, 0.5) * 2, "line 4: a blank line"),
        (event(1, 0, 0.5) + "\n" + event(1, 0, 0), "line 2, column 'probability'"),
        (event(1, 0, 0.5) + "\n" + event(1, 0, 0.5)[:50], "line 2: it is not JSON"),
        (event(1, 0, 0.5, pdrop=1), "line 1, column 'pdrop'"),
        (event(1, 0, 0.5, _labelIndex=-1), "line 1: .*_labelIndex"),
        ("2 1:1:0.5 | x\n" * 30_000 + "1:1:0.5 | x\n", "line 30001: expected an action and then a label"),
        (CSV + "01,0.5,1\n", "the arms '1' and '01'"),
        ('{"_outcomes": [{"_label_cost": 0, "_a": [0], "_p": [1]}]}', "line 1: .*several slots"),
        ('[{"arm": 1, "prob": 1, "cost": 0}, {"arm": 1, "prob": 0}]', "record 2, column 'prob'"),
        (event(1, "x", 0.5), "line 1: .*_label_cost"),
        (event(1, 0, 0.5, a=[2, 3]), "line 1, column 'arm': .*not among those available"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, content, cause):
    with pytest.raises(ValueError, match=f"log.*{cause}"):
        hr.evaluate(written(tmp_path, content))


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize(("last", "cause"), [("a,0,1,x", "probability"), ("a,1,1,x,y", "5 cells"), ("a,1,no,x", "no")])
def test_a_long_file_is_read_in_parts_with_its_own_line_numbers(tmp_path, monkeypatch, separator, last, cause):
    rows = "".join(f'{"ab"[t % 2]},0.5,{t % 3},"two\nlines"\n' + "\n" * (t % 7 == 0) for t in range(200))
    content = f"Title\narm,probability,reward,note\n{rows}".replace(",", separator)
    whole = hr.evaluate(written(tmp_path, content))
    monkeypatch.setattr("hedgerow.tables.reading.PART_BYTES", 500)
    assert hr.evaluate(written(tmp_path, content)).frame["snips"].to_list() == pytest.approx(whole.frame["snips"])
    with pytest.raises(ValueError, match=rf"log[:,] line {len(content.splitlines()) + 1}\b.*{cause}"):
        hr.evaluate(written(tmp_path, content + last.replace(",", separator)))


@pytest.mark.parametrize(
    "odd",
    [
        '"arm": 3', '"arm": 1.5', '"arm": true', '"arm": "\\u00e9\\""', '"arm": null', '"arm": 1}{"arm": 2',
        f'"arm": {2**63 + 1}', f'"arm": {2**70 + 1}', '"reward": true', '"reward": "2"', '"reward": NaN',
        '"reward": null', '"reward": 0.25', '"reward": 1e999', '"probability": 2', '"pdrop": 0.5', '"arm": ',
    ],
)  # fmt: skip
@pytest.mark.parametrize("arm", ["1", '"a"'])
def test_plain_json_lines_are_read_as_any_others(tmp_path, monkeypatch, arm, odd):
    def outcome():
        try:
            return hr.evaluate(path).as_dict()
        except ValueError as error:
            return str(error)

    usual = {'"arm"': arm, '"probability"': 0.5, '"reward"': 1}
    rows = [usual, usual | dict([odd.split(": ", 1)]), usual]
    path = written(tmp_path, "".join("{" + ", ".join(f"{key}: {x}" for key, x in row.items()) + "}\n" for row in rows))
    by_polars = outcome()
    monkeypatch.setattr("hedgerow.evaluation.sources._plain_json", lambda _: None)
    assert by_polars == outcome()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "odd", ["", "a,0.5,NA,7", "a,0.5,nan,7", "a,0.5,,7", 'a,0.5,"1,5",7', ' b ,0.5,1.25,7', "a,0.5,2", "'=x,0.5,1,7",
            '"b, c",0.5,1,7', 'a,0.5, "3",7', "a,0.5,true,7", "é,0.5,1,7", ",,,"],
)  # fmt: skip
def test_an_odd_row_in_a_later_part_is_read_as_in_a_short_file(tmp_path, monkeypatch, separator, odd):
    def outcome():
        try:
            result = hr.evaluate(path)
        except ValueError as error:
            return str(error)
        return result.rows, result.skipped, {arm: round(it.snips.value, 9) for arm, it in result.items()}

    rows = "".join(f"{'ab'[t % 2]},0.5,{t % 3},7\n" for t in range(60))
    path = written(tmp_path, f"arm,probability,reward,more\n{rows}{odd}\n{rows}".replace(",", separator))
    whole = outcome()
    monkeypatch.setattr("hedgerow.tables.reading.PART_BYTES", 800)
    assert outcome() == whole


def vowpal_estimate(options, lines):
    """Vowpal Wabbit's own IPS of a policy: the average loss that it reports."""
    workspace = vowpalwabbit.Workspace(f"{options} --quiet")
    for line in lines:
        workspace.learn(line)
    average = workspace.get_sum_loss() / workspace.get_weighted_examples()
    workspace.finish()
    return average


def test_text_written_by_vowpal_wabbit(tmp_path):
    random = np.random.default_rng(0)
    actions = random.choice(3, 200, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame({"action": actions + 1, "p": np.take([0.5, 0.3, 0.2], actions), "cost": random.random(200)})
    label = dftovw.ContextualbanditLabel(action="action", cost="cost", probability="p")
    lines = dftovw.DFtoVW(frame, label=label, features=dftovw.Feature("p")).convert_df()
    theirs = vowpal_estimate("--cb 3 --eval --cb_type ips", [f"2 {line}" for line in lines])
    assert hr.evaluate(written(tmp_path, "\n".join(lines)), 2).ips.value == pytest.approx(theirs, rel=1e-5)


def test_a_file_for_eval_gives_what_vowpal_wabbit_reports(tmp_path):
    random = np.random.default_rng(0)
    lines = [f"{a} {b}:{random.random():.3f}:0.25 | x" for a, b in random.integers(1, 5, (200, 2))]
    path = written(tmp_path, "\n".join(lines))
    theirs = vowpal_estimate("--cb 4 --eval --cb_type ips", lines)
    assert hr.evaluate(path, policy_column="evaluated").ips.value == pytest.approx(theirs, rel=1e-5)
    assert [it.coverage for it in hr.evaluate(path).values()] == [1] * 4
    assert "--eval" in hr.evaluate(path).notes[0]
    assert hr.evaluate(path, format="vw")[1].coverage < 0.6


@pytest.mark.parametrize("part_bytes", [800, 2**23])
@pytest.mark.parametrize("half", [0.5, "0.5", "0.50", "0,5"])
def test_a_quantity_is_picked_by_its_value_however_long_the_file(tmp_path, monkeypatch, part_bytes, half):
    monkeypatch.setattr("hedgerow.tables.reading.PART_BYTES", part_bytes)
    path = written(tmp_path, "arm,probability,reward\n" + "a,0.50,1\nb,0.25,0\n" * 100)
    assert hr.evaluate(path, where={"probability": half}).rows == 100


def test_labels_stay_as_typed(tmp_path):
    rows = ["a,1,0,1.1,007,2.0", "a,1,1,1.10,007,2", "a,1,1,1.10,7,3"]
    path = written(tmp_path, "\n".join(["arm,probability,reward,version,shop,slot", *rows]))
    assert [hr.evaluate(path, where={"version": text}).rows for text in ("1.1", "1.10")] == [1, 2]
    assert [hr.evaluate(path, where={"slot": value}).rows for value in (2, "2", 2.0, 3)] == [2, 2, 2, 1]
    assert list(hr.evaluate(path, arm="version")) == ["1.1", "1.10"]
    assert hr.evaluate(path, arm="slot")[2].matches == 2
    for unclear in ({"version": 1.1}, {"shop": 7}, {"shop": "007"}):
        with pytest.raises(ValueError, match="it has both"):
            hr.evaluate(path, where=unclear)
    european = written(tmp_path, path.read_text().replace(",", ";").replace(".", ","))
    assert [hr.evaluate(european, where={"version": text}).rows for text in ("1.1", "1,10")] == [1, 2]


@pytest.mark.parametrize("format", ["text", "dsjson"])
def test_decisions_made_by_vowpal_wabbit(tmp_path, format):
    """It explores and learns from the very records that are logged, and its parser says what each one means."""
    workspace = vowpalwabbit.Workspace("--cb_explore_adf --epsilon 0.4 --quiet" + " --dsjson" * (format == "dsjson"))
    random, records, labels = np.random.default_rng(0), [], []
    for _ in range(200):
        unlabelled = block(0, 0, 0) if format == "text" else event(1, 0, 0.5)
        examples = workspace.parse(unlabelled)
        chances = workspace.predict(examples)
        workspace.finish_example(examples)
        action = 1 + int(random.random() > chances[0])
        records.append((block if format == "text" else event)(action, -random.random() / action, chances[action - 1]))
        examples = workspace.parse(records[-1])
        costs = [example.get_label().costs for example in examples[1:]]
        labels += [(at, cost.cost, cost.probability) for at, each in enumerate(costs, 1) for cost in each]
        workspace.learn(examples)
        workspace.finish_example(examples)
    workspace.finish()
    result = hr.evaluate(written(tmp_path, "\n".join(records)))
    for arm in (1, 2):
        assert result[arm].ips.value == pytest.approx(sum(c / p for a, c, p in labels if a == arm) / 200, rel=1e-5)


def test_standard_input_and_the_error_line():
    command = [sys.executable, "-m", "hedgerow", "evaluate", "-"]
    done = subprocess.run(command, input=CSV + "1,0,1\n", capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: standard input, line 6, column 'probability'")
    assert done.stderr.count("\n") == 1


def test_json_lines_may_lack_a_field_for_long_and_have_one_called_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PART_ROWS", 32)
    rows = [{"arm": 1, "prob": 1, "reward": 1, "line": "red"}] + [{"arm": 1, "prob": 1}] * 5
    result = hr.evaluate(written(tmp_path, "\n".join(map(json.dumps, rows))), where={"line": "red"})
    assert (result.rows, result.skipped) == (1, 5)
