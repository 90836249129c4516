"""Version 1 saved attributes as they were, and arrays by position. Version 2 gives each a declared name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hedgerow.saving.fields import require_names
from hedgerow.saving.plain import EXTRAS, Saved

_BANDIT = (
    "_arms _era _high _low _next_id _oldest _pending _potential _tuning _wait _missing _books _masked _changed "
    "_founders _serials _evidence _expired _generator _leader"
)
_ACTIONS = "items size same_size signed_costs"
_REGION, _SUM = "dim limits radius diameter", "region lipschitz curvature limits"

ATTRIBUTES = {
    "Roster": "noun names",
    "Tuned": "horizon best_loss",
    "Leader": "potential self_tuned states table",
    "RoundNoise": "law dim key",
    "Experts": "_roster _tuning _leader _tallies _roster_changed _generator",
    "Bandit": f"{_BANDIT} _tree",
    "BanditWithExperts": f"{_BANDIT} _experts _clip _departed",
    "LinearModel": "loss _names features _logistic _state _totals _tallies _seen _centred",
    "RegularizedLeader": "domain tuning lipschitz regularizer _follower",
    "RegularizerFollower": "region regularizer leading spread cumulative totals origin least point",
    "PotentialFollower": "experts movement",
    "Euclidean": "anchor spread",
    "ObjectivePerturbation": "domain loss noise _grows _lipschitz curvature tuning delta _sum _noise _last _totals "
    "_rule",
    "QuadraticSum": f"{_SUM} kind matrix vector",
    "LogisticSum": f"{_SUM} kept",
    "OwnSum": f"{_SUM} kept loss",
    "Combinatorial": "actions tuning redraw _spread _rule _noise _cumulative _totals",
    **dict.fromkeys(("Subsets", "Paths", "SpanningTrees"), f"{_ACTIONS} kind starts arcs"),
    "Assignments": f"{_ACTIONS} rows columns",
    "Actions": f"{_ACTIONS} minimiser valid",
    **dict.fromkeys(("Ball", "Box", "Simplex"), _REGION),
    "OwnRegion": "domain dim diameter radius",
    **dict.fromkeys(("Potential", "Shannon", "LogBarrier", "Gumbel", "Gaussian", "Laplace"), ""),
    "Tsallis": "alpha",
    **dict.fromkeys(("Gamma", "Weibull", "Frechet", "Pareto"), "shape"),
    "Noise": "_law _hazard",
    "Separable": "_curve _gamma _hazard",
    "Law": "distribution median top spread mean kinks",
    "Curve": "function derivative unit bounded points slopes",
    "Combiner": "_roster _mixers _ledger _awaited",
    "Mixers": "method loss levels lanes scalars",
    "Ledger": "sums totals",
    "DailyMemory": "setup columns experts mixers ledger labels steps latest issued_until learnt_until waiting "
    "forecasts notes",
    "BanditPolicy": "_bandit _offered _allowed _known _unanswered _unanswered_count _spare_losses",
    "CombinedRegressor": "combiner _latest _issued",
    "CombinerAlgorithm": "_combiner",
}
"""Every class of version 1, with its attributes. A field takes its attribute's name, less any underscore."""

_RENAMED = {
    "Leader": {"states": "state"},
    "ObjectivePerturbation": {"_noise": "round_noise"},
}
_ROWS = {
    "Leader": {"table": "cumulative_losses weights offsets forgotten"},
    "Experts": {"tallies": "rounds excess largest_range ranges squared_ranges"},
    "LinearModel": {
        "state": "centre inverse_size weight rate slopes",
        "tallies": "nonzeros centred deviations lowest highest",
        "totals": "rounds intercept intercept_squares intercept_slopes norms tangents stability worst_error seen",
    },
    "RegularizerFollower": {"totals": "rounds scale growth loss movement bregman norms squared_norms inexactness"},
    "ObjectivePerturbation": {
        "totals": "rounds scale stretch loss floors lowest_floor excess",
        "rule": "noise ridge grows self_tuned complexity head_start",
    },
    "Combinatorial": {
        "totals": "rounds scale loss largest_loss largest_ceiling ceilings squared_ceilings",
        "rule": "size same_size shift growth redraw",
    },
}
_RECORDS = {"Leader": "state", "Bandit": "books", "BanditWithExperts": "books"}
_LEADER_STATE = {
    "least": "least_loss",
    "own": "own_loss",
    "total": "total_weight",
    "height": "relative_value",
    "gaps": "cumulative_gap",
    "falls": "other_gaps",
    "per_gap": "scale_per_gap",
}
_ADDRESSES = ("solver", "parameters", "next_uniform", "generator")
_KINDS = {
    "QuadraticSum": ("linear", "square"),
    **dict.fromkeys(("Subsets", "Paths", "SpanningTrees"), ("subset", "acyclic_path", "path", "tree")),
}


def _name_fields(saved: Saved) -> None:
    name, attributes = saved.name, saved.fields
    if ATTRIBUTES[name].startswith(_ACTIONS):  # these two were left to the class where they were true
        attributes = {"same_size": True, "signed_costs": True} | attributes
    renamed, present = _RENAMED.get(name, {}), [old for old in ATTRIBUTES[name].split() if old in attributes]
    require_names(present, ATTRIBUTES[name].split(), name)
    fields = {renamed.get(old, old.lstrip("_")): attributes.pop(old) for old in present}
    for field, rows in _ROWS.get(name, {}).items():
        fields[field] = _by_name(fields[field], rows.split())
    if name in _RECORDS:
        (record,) = fields[_RECORDS[name]]
        fields[_RECORDS[name]] = {key: record[key].item() for key in record.dtype.names if key not in _ADDRESSES}
    if name == "Leader":
        fields["state"] = {_LEADER_STATE.get(key, key): value for key, value in fields["state"].items()}
    if name in _KINDS:
        fields["kind"] = _KINDS[name][fields["kind"]]
    saved.fields = fields | ({EXTRAS: attributes} if attributes else {})


def _by_name(array: Any, names: list[str]) -> dict[str, Any]:
    """The first rows, or entries. Any others were room to work in."""
    rows = array.tolist() if array.ndim == 1 else array
    return dict(zip(names, rows[: len(names)], strict=True))


STEPS: dict[str, Callable[[Saved], None]] = dict.fromkeys(ATTRIBUTES, _name_fields)
