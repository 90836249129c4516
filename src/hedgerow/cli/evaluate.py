"""`hedgerow evaluate`."""

from __future__ import annotations

import json
import sys
from typing import Annotated

import typer

from hedgerow.cli.flags import READING, Decimal, Encoding, Sheet, option, reading_options
from hedgerow.support.text import encodable, printable

_POLICY, _COLUMNS = "What to evaluate (default: each arm)", "Columns"


def _pairs(flag: str, texts: list[str] | None) -> dict[str, str] | None:
    for text in texts or ():
        if "=" not in text:
            raise ValueError(f"{flag} takes NAME=VALUE, not {text!r}")
    return {name.strip(): value.strip() for name, _, value in (text.rpartition("=") for text in texts or ())} or None


def _share(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def evaluate(
    file: Annotated[
        str,
        typer.Argument(
            metavar="LOG", help="A store, a table, Vowpal Wabbit text or DSJSON, gzipped or not; - for standard input."
        ),
    ],
    policy: Annotated[str | None, option(_POLICY, "ARM", "One arm, or uniform.")] = None,
    mix: Annotated[
        list[str] | None, option(_POLICY, "ARM=P", "An arm's probability, or its column. Repeat for each arm.")
    ] = None,
    policy_column: Annotated[str | None, option(_POLICY, "COL", "The arm that the policy picks in each row.")] = None,
    replay: Annotated[str | None, option(_POLICY, "POTENTIAL", "Replay a bandit: tsallis, contextual...")] = None,
    seed: Annotated[int | None, option(_POLICY, "N", "For the replay.")] = None,
    arm: Annotated[str | None, option(_COLUMNS, "COL", "Default: arm, action or item_id.")] = None,
    probability: Annotated[
        str | None, option(_COLUMNS, "COL", "Default: probability, propensity_score or pscore.")
    ] = None,
    reward: Annotated[str | None, option(_COLUMNS, "COL", "Default: reward or click.")] = None,
    loss: Annotated[str | None, option(_COLUMNS, "COL", "Default, if there is no reward: loss or cost.")] = None,
    prediction: Annotated[
        list[str] | None, option(_COLUMNS, "ARM=COL", "Your model's outcome for an arm. Repeat for each arm.")
    ] = None,
    context: Annotated[
        list[str] | None, option(_COLUMNS, "COL", "A feature; repeat for each. Default: the JSON in context.")
    ] = None,
    no_context: Annotated[bool, option(_COLUMNS, None, "Ignore the contexts.", "--no-context")] = False,
    name: Annotated[str | None, option(READING, "LEARNER", "The learner, if the store has several.")] = None,
    where: Annotated[list[str] | None, option(READING, "COL=VALUE", "Keep only such rows.")] = None,
    format: Annotated[
        str | None, option(READING, "NAME", "table, vw, vw-eval, vw-multiline, dsjson or jsonl. Default: by content.")
    ] = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    confidence: Annotated[float, option(None, "LEVEL", "Of the intervals. Default: 0.95.")] = 0.95,
    bounds: Annotated[
        tuple[float, float] | None, option(None, "LOW HIGH", "The possible outcomes. Default: the range seen.")
    ] = None,
    as_json: Annotated[bool, option(None, None, "Print the result as JSON.", "--json")] = False,
) -> None:
    """Estimate from a log of decisions what each arm, another policy or a learner would have earned."""
    from hedgerow.evaluation import evaluate as evaluation

    shares = _pairs("--mix", mix)
    if shares and policy is not None:
        raise ValueError("give --policy or --mix, not both")
    if context and no_context:
        raise ValueError("give --context or --no-context, not both")
    result = evaluation.evaluate(
        file, {arm: _share(text) for arm, text in shares.items()} if shares else policy, policy_column=policy_column,
        predictions=_pairs("--prediction", prediction), replay=replay, seed=seed, name=name, format=format,
        where=_pairs("--where", where), arm=arm, probability=probability, reward=reward, loss=loss,
        confidence=confidence, bounds=bounds, context=[] if no_context else context or None,
        **reading_options(decimal, sheet, encoding),
    )  # fmt: skip
    text = json.dumps(result.as_dict(), indent=2) if as_json else "\n".join(map(printable, str(result).split("\n")))
    print(encodable(text, sys.stdout.encoding))
