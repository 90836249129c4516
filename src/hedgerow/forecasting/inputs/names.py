"""The names that the forecasting libraries and hubs give their columns. A name counts only if the values fit it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from hedgerow.tables.cells import name_key

UNITS = {
    "year": r"(iso_?)?(year|yr)|yyyy|jahr|année|año|ano|anno",
    "quarter": r"quarter|qtr|quartal|trimestre",
    "month": r"month(_?of_?year|_name)?|mon|mth|monat|mois|mes",
    "week": r"(iso_?|epi_?)?(week|wk)(_?(of_?year|no|nr|num|number))?|woy|[ck]w|woche|semaine|semana",
    "day": r"day(_?of_?month)?|tag|jour|día|dia",
    "hour": r"hour(_?of_?day|_ending)?|hr|he|stunde|heure|hora|ora|uur|godzina",
    "minute": r"minute",
}
_ROUND = r"reference_date|origin_date"
_PLACE = r"(store|shop|item|station|location|region|site|product|country|sku|zip|target)(_?(id|nbr|no|code))?"
_NAMES = {
    **UNITS,
    "outcome": r"y|y_?true|actuals?|observed|observation|outcomes?|truth|target|oracle_value",
    "time": r"time|ds",
    "date": r"date|datum|datetime|timestamp",
    "tick": r"t|period|round|time_?(idx|step)",
    "period end": r".*(^|_)end(ing)?(_.*)?",
    "period start": r"(.*_)?(start(ing)?|begin(ning)?|commencing)(_.*)?",
    "slot": r"(.*_)?(period[eo]?|slot|interval|block)|sp|isp|mtu|quarter_hour|half_hour",
    "universal": r"(.*\W|.*_)?(utc|gmt)(\W.*|_.*)?",
    "stamp": r".*(updat|modif|creat|export|publish|insert|load|record|retriev).*",
    "valid": r"valid(_?(time|date|datetime|at))?|target_(end_)?(date|time|datetime)",
    "cutoff": r"cutoff",
    "origin": rf"((forecast_)?origin|issued?|made|as_?of|init|cutoff)(_?(date|time|at|on))?|{_ROUND}",
    "run": r"(forecast|fcst|run|reference|base)_?(date|time|datetime)|vintage|run|round",
    "round": _ROUND,
    "horizon": r"(forecast_)?(horizon(te?)?|lead)(_?(time|step))?(_?\(?(minutes|h|hours|d|days|weeks|months)\)?)?"
    r"|(.*_)?(n|steps?|hours|days|weeks|months|periods)_ahead|ahead|h|fh",
    "step": r"(forecast_)?step(_?(no|nr|num|number|idx|index))?",
    "fold": r"(cv_|backtest_)?(fold|window|split)(_?(id|idx|index|no|number))?",
    "series": r"unique_id|item_id|series(_id)?",
    "place": _PLACE,
    "label": rf"{_PLACE}|(.*[-_.])?(id|uid|key|code)",
    "level": r"quantile(_level)?|percentile",
    "short level": r"q|tau|level|quantil|cuantil",
    "class": r"class|category|(predicted_)?label",
    "model": r"\.?model(_?(id|name))?|mod(ell[eo]?|elo|èle)|method|forecaster|expert|team|variable",
    "value": r"value|forecast|prediction|predicted|y_?(hat|pred)|\.?mean|probability",
    "as of": r"as_?of(_date)?|vintage|(release|publication|revision)_date",
    "counter": r"|#|\.*\d*\.\.\.\d+|_*index(_level)?_?\d*_*|level_0|unnamed:?_?[\d.]*|column_\d+_unnamed"
    r"|(.*[-_.])?(id|idx|uid|uuid|key|code)|id_\D.*|(.*_)?(no|nr|num|number)\.?|n°|obs|serial|seq"
    r"|(row|line|record|rec)_?(s|n|no|nr|num|number|id|index|names?)?",
    "calendar": "|".join(UNITS.values()) + r"|fiscal_(year|quarter|period)|year_?(month|week)|weekday|dow"
    r"|day_?of_?(week|year)|t|period|round|step|date|datum|datetime|timestamp|time|ds|cutoff",
    "note": r"notes?|comments?|remarks?|(.*_)?version",
    "covariate": r"(.*_)?(price|temp|temperature|humidity|wind(_?speed)?|rain(fall)?|promo|promotion|holiday|discount)"
    r"(_.*)?|onpromotion|cpi|unemployment|population|is_.+|customers|visitors|footfall|(.*_)?(spend|cost)",
    "method": r".*(arima|theta|naive|croston|prophet|gbm|xgb|boost|forest|lstm|nbeats|nhits|ensemble|baseline|average"
    r"|forecast|fcst|predict|model|yhat).*|(auto|.*_)?(ets|ces|ses|tsb|adida|imapa|pred)(_.*)?",
    "component": r"trend|daily|weekly|yearly|holidays|(additive|multiplicative)_terms|cap|floor"
    r"|extra_regressors_(additive|multiplicative)",
    "error": r"(.*[-_])?(err(or)?|resid(ual)?s?|ape|s?mape|mae|r?mse|mase)",
    "result": r"combined(-q[\d.e-]+)?",
}
_INTERVAL = re.compile(r"(.+)-(lo|hi)-(\d+(?:\.\d+)?)", re.IGNORECASE)
_FRACTION = re.compile(r"(.*?)(?:[-_ ](?:[qQ]l?)?)?(0[.,]\d+)(?:_d[\d.]+)?")
_PERCENT = re.compile(r"(.+?)[-_ .](?:[qp](\d\d?(?:\.\d+)?)|(\d\d?(?:\.\d+)?)%|median)", re.IGNORECASE)
BOUND = re.compile(r"(?:(.+)[-_ .])?(lower|upper|low|high|lo|hi|lwr|upr)(?:[-_ .]?(?:bound|\d+%?))?", re.IGNORECASE)
PARAMETER = re.compile(
    r"(.+?)-(loc|scale|df|logits|log_mu|beta_[lr]|(total_count|lambda|weight|mu|std|probs)(-\d+)?|\w+_(knot|height)_\d+)"
)
"""Of neuralforecast's distributions."""


@functools.lru_cache(2**16)
def _kinds(name: str) -> frozenset[str]:
    words = name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", "_", name.strip()))
    return frozenset(kind for kind, pattern in _NAMES.items() if re.fullmatch(pattern, words))


def is_called(name: str, *kinds: str) -> bool:
    return not _kinds(name).isdisjoint(kinds)


def called(names: Iterable[str], *kinds: str) -> list[str]:
    return [name for name in names if is_called(name, *kinds)]


def calendar_unit(name: str) -> str | None:
    return next((unit for unit in UNITS if is_called(name, unit)), None)


def interval_of(name: str) -> tuple[str, float] | None:
    """The model and level of one end of an interval, such as `ETS-lo-80`."""
    if match := _INTERVAL.fullmatch(name.strip()):
        return match[1], round(0.5 + float(match[3]) / (200 if match[2].lower() == "hi" else -200), 10)
    return None


def quantile_of(name: str) -> tuple[str, float] | None:
    """The model and level that a name such as `ETS-lo-80`, `gam0.05`, `gam_q5` or `gam-median` spells.

    A bare level, as AutoGluon has beside its `mean`, belongs to that.
    """
    name = name.strip()
    found = interval_of(name)
    if not found and (match := _FRACTION.fullmatch(name)):
        found = match[1] or "mean", float(match[2].replace(",", "."))
    elif not found and (match := _PERCENT.fullmatch(name)):
        found = match[1], round(float(match[2] or match[3] or 50) / 100, 10)
    return found if found and 0 < found[1] < 1 else None
