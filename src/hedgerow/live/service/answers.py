"""From results and errors to HTTP answers."""

from __future__ import annotations

import itertools
import re
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from pydantic import ValidationError
from pydantic_core import to_json

from hedgerow.learners.bandits.pending import UnknownDecision
from hedgerow.live.store.errors import Conflict, StoreError, UnknownLearner
from hedgerow.support.text import printable

_STATUSES = ((StoreError, 503), (Conflict, 409), (UnknownLearner, 404), (UnknownDecision, 404), (ValueError, 422))
_TYPE = re.compile(r"str|int|float|bool|Tuning|constrained-\w+|[\w-]+\[.*\]")


def as_json(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def explained(error: Exception) -> tuple[int, str]:
    """The status of a refusal, and its cause."""
    if isinstance(error, RequestValidationError):  # each place begins with "body" or "query"
        status, detail = (
            422,
            _complaints([{**each, "loc": each["loc"][1:] or each["loc"]} for each in error.errors()[:50]]),
        )
    elif isinstance(error, ValidationError):
        status, detail = 422, _complaints(error.errors()[:50])
    else:
        status, detail = next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error)
    return status, printable(detail, 1000)


async def refuse(_: Request, error: Exception) -> Response:
    return refusal(error)


def refusal(error: Exception) -> Response:
    status, detail = explained(error)
    answer = as_json({"detail": detail}, status)
    if status == 503:
        answer.headers["Retry-After"] = "1"
    return answer


def _complaints(errors: Any) -> str:
    """Pydantic complains once for each type that a field may have, and names the type. The deepest fits best."""
    places: dict[str, list[str]] = {}
    for error in errors:
        if error["type"] == "json_invalid":
            return f"the body is not JSON: {error['ctx']['error']} at character {error['loc'][-1]}"
        field, *path = map(str, error["loc"] or ["item"])
        place = ".".join([field, *itertools.filterfalse(_TYPE.fullmatch, path)])
        places.setdefault(place, []).append(error["msg"])
    deepest = [place for place in places if not any(other.startswith(place + ".") for other in places)]
    return "; ".join(f"{place}: {', or '.join(dict.fromkeys(places[place]))}" for place in deepest[:4])
