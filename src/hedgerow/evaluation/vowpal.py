"""Vowpal Wabbit's logs: its text format, in one line or several per decision, and DSJSON."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import polars as pl

from hedgerow.support.text import printable

Record: TypeAlias = tuple[int, str | None, float | None, float | None, str | None, float | None]
LINE = "#line"
"""The column of line numbers, named so that it hides none of the log's own."""
RECORD = {
    LINE: pl.Int64, "arm": pl.String, "loss": pl.Float64, "probability": pl.Float64, "available": pl.String,
    "pdrop": pl.Float64,
}  # fmt: skip
EVALUATED = "evaluated"
"""The column of the actions that precede the labels in a file for `--eval`."""
Lines: TypeAlias = Iterable[tuple[int, str]]
_FOR_EVAL = re.compile(r"\s*\d+\s+\d+:[^\s|]+(\s+'[^\s|]*\s*\||\s+[^\s|]*\||\||\s*$)")
# Vowpal Wabbit ignores the case of these, and its own writers differ.
_SPELLINGS = {
    "_label_Cost": "_label_cost",
    "_label_Probability": "_label_probability",
    "_label_action": "_label_Action",
}


def _unlabelled(number: int) -> Record:
    return number, None, None, None, None, None


def _words(number: int, line: str) -> list[str]:
    """What precedes the features, less the tag: a word that touches the bar or starts with an apostrophe."""
    head, bar, _ = line.partition("|")
    words = head.split()
    if not bar and not (words and (words[0] == "shared" or words[0].count(":") == 2)):
        raise ValueError(f"line {number}: expected action:cost:probability | features, not {printable(line, 60)!r}")
    touches = bool(bar) and not head[-1:].isspace()
    if words and words[-1] != "shared" and (touches or words[-1][0] == "'"):
        is_label = ":" in words[-1] and words[-1][0] != "'" and ":" not in "".join(words[:-1])
        return words if is_label else words[:-1]
    return words


def _label(number: int, word: str) -> tuple[str, float, float]:
    try:
        action, cost, probability = word.split(":")
        return action, float(cost), float(probability)
    except ValueError:
        raise ValueError(f"line {number}: {printable(word, 60)!r} is not action:cost:probability") from None


def _action(number: int, word: str) -> str:
    if not (word.isascii() and word.isdigit() and word.strip("0")):
        raise ValueError(f"line {number}: actions are numbered from 1, and {printable(word, 60)!r} is not one")
    return word.lstrip("0")


def is_multiline(head: list[str]) -> bool:
    """Whether these first lines have a `shared` line, or mostly blocks with one label among several lines."""
    if any(line.lstrip().startswith("shared") for line in head):
        return True
    groups = itertools.groupby(head, lambda line: bool(line.strip()))
    blocks = [[":" in line.partition("|")[0] for line in block] for filled, block in groups if filled]
    return 2 * sum(len(block) > 1 and sum(block) <= 1 for block in blocks) >= len(blocks)


def is_for_eval(head: list[str]) -> bool:
    """Whether each of these first lines that has a label has just one action before it.

    A list of two available actions looks the same, but its label would not always come second.
    """
    labelled = [line for line in head if ":" in line.partition("|")[0]]
    return bool(labelled) and all(_FOR_EVAL.match(line) for line in labelled)


def read_for_eval(lines: Lines) -> Iterator[tuple[Any, ...]]:
    """`action action:cost:probability | features`: the choice of a policy to evaluate, and then the log's own."""
    for number, line in lines:
        words = [] if line.isspace() else _words(number, line)
        if any(":" in word for word in words):
            if len(words) != 2 or ":" in words[0]:
                raise ValueError(f"line {number}: expected an action and then a label, as on the lines before")
            action, cost, probability = _label(number, words[1])
            yield number, _action(number, action), cost, probability, None, None, _action(number, words[0])
        elif not line.isspace():
            yield *_unlabelled(number), None


def read_lines(lines: Lines) -> Iterator[Record]:
    """`action:cost:probability | features`. Other actions beside the label are the rest of those available."""
    for number, line in lines:
        if line.isspace():
            continue
        words = _words(number, line)
        labels = [word for word in words if ":" in word]
        if len(labels) > 1:
            raise ValueError(f"line {number}: a decision has one label, not {len(labels)}")
        if not labels:
            yield _unlabelled(number)
            continue
        action, cost, probability = _label(number, labels[0])
        available = None
        if len(words) > 1:
            available = json.dumps([_action(number, word.partition(":")[0]) for word in words])
        yield number, _action(number, action), cost, probability, available, None


@functools.lru_cache(maxsize=1024)
def _first_actions(count: int) -> str:
    return json.dumps(list(range(1, count + 1)))


def read_blocks(lines: Lines) -> Iterator[Record]:
    """A line per action, and a blank line between decisions. The action is the labelled line's position, from 1."""
    for blank, block in itertools.groupby(lines, lambda pair: pair[1].isspace()):
        if blank:
            continue
        actions, found = 0, None
        for number, line in block:
            words = _words(number, line) if line[0] != "|" else []
            if words[:1] == ["shared"]:
                if actions:
                    raise ValueError(f"line {number}: a blank line must come before each shared line")
                continue
            actions += 1
            for word in words:
                if ":" in word:
                    if found is not None:
                        raise ValueError(f"line {number}: a second label in one decision; is a blank line missing?")
                    found = number, str(actions), *_label(number, word)[1:]
        yield _unlabelled(number) if found is None else (*found, _first_actions(actions), None)


def _number(event: dict[str, Any], field: str) -> float:
    if type(event[field]) not in (int, float):
        raise ValueError(f"{field} is {printable(json.dumps(event[field]), 60)}, not a number")
    return float(event[field])


def _from_event(number: int, event: dict[str, Any]) -> Record:
    if "_outcomes" in event:
        raise ValueError("it fills several slots, and only single decisions are read")
    for spelling in _SPELLINGS.keys() & event.keys():
        event.setdefault(_SPELLINGS[spelling], event[spelling])
    if event.get("_skipLearn") or event.get("_label_cost") is None:
        return _unlabelled(number)
    actions, chances = event.get("a") or [], event.get("p") or []
    # As in Vowpal Wabbit, the index picks the action wherever there is one.
    field, first = ("_labelIndex", 0) if "_labelIndex" in event else ("_label_Action", 1)
    if type(event[field]) is not int or event[field] < first:
        raise ValueError(f"{field} is {event[field]!r}; it counts from {first}")
    action = event[field] + 1 - first
    if "_label_probability" not in event and action in actions[: len(chances)]:
        event["_label_probability"] = chances[actions.index(action)]
    if len(chances) == len(actions) and 0 in chances:
        actions = [other for other, chance in zip(actions, chances, strict=True) if chance or other == action]
    dropped = None if event.get("pdrop") is None else _number(event, "pdrop")
    available = str(sorted(actions)) if actions else None
    return number, str(action), _number(event, "_label_cost"), _number(event, "_label_probability"), available, dropped


def read_dsjson(lines: Lines) -> Iterator[Record]:
    """One JSON object per decision. Vowpal Wabbit passes over other lines, and here they are counted."""
    for number, line in lines:
        if not line.lstrip().startswith("{"):
            if not line.isspace():
                yield _unlabelled(number)
        else:
            try:
                yield _from_event(number, json.loads(line))
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number}: it is not JSON ({error.msg} at character {error.pos + 1})") from None
            except KeyError as error:
                raise ValueError(f"line {number}: it has no {error.args[0]}") from None
            except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
                raise ValueError(f"line {number}: it is not a DSJSON decision ({error})") from None
