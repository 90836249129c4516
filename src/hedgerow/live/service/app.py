"""A store over HTTP."""

import asyncio
import itertools
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

from hedgerow.learners.bandits.pending import UnknownDecision
from hedgerow.live.service.committer import Committer
from hedgerow.live.store.errors import Conflict, StoreError, UnknownLearner
from hedgerow.live.store.settling import Feedback
from hedgerow.live.store.store import Store
from hedgerow.live.store.stored import StoredBandit
from hedgerow.support.checks import as_count
from hedgerow.support.extras import needs_extra
from hedgerow.support.text import printable

with needs_extra("serve"):
    from fastapi import FastAPI, Query, Request
    from fastapi.exceptions import RequestValidationError
    from fastapi.responses import RedirectResponse, Response, StreamingResponse
    from pydantic_core import to_json

    from hedgerow.live.service import messages
    from hedgerow.live.service.gate import Gate
    from hedgerow.live.service.messages import numbered

MOST_BYTES = 2**20
_STATUSES = ((StoreError, 503), (Conflict, 409), (UnknownLearner, 404), (UnknownDecision, 404), (ValueError, 422))
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": messages.Problem, "description": "The request was refused, and nothing changed."},
    503: {"model": messages.Problem, "description": "The database is full, damaged or held by another program."},
}
_TYPE = re.compile(r"str|int|float|Tuning|constrained-\w+|[\w-]+\[.*\]")
_LEARNER = "/learners/{name}"


def _json(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        status, detail = 422, _complaints(error.errors()[:50])
    else:
        status, detail = next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error)
    return _json({"detail": printable(detail, 1000)}, status)


def _complaints(errors: Any) -> str:
    """Pydantic complains once for each type that a field may have, and names the type. The deepest fits best."""
    places: dict[str, list[str]] = {}
    for error in errors:
        if error["type"] == "json_invalid":
            return f"the body is not JSON: {error['ctx']['error']} at character {error['loc'][-1]}"
        field, *path = map(str, error["loc"][1:] or error["loc"])
        place = ".".join([field, *itertools.filterfalse(_TYPE.fullmatch, path)])
        places.setdefault(place, []).append(error["msg"])
    deepest = [place for place in places if not any(other.startswith(place + ".") for other in places)]
    return "; ".join(f"{place}: {', or '.join(dict.fromkeys(places[place]))}" for place in deepest[:4])


def _describe(learner: StoredBandit) -> dict[str, Any]:
    facts = learner.describe()
    return {**facts, "potential": repr(facts["potential"])}


def _advice(learner: StoredBandit, advice: Any) -> Any:
    if not (isinstance(advice, dict) or any(isinstance(entry, dict) for entry in advice or ())):
        return advice
    facts = learner.describe()
    arms, experts = numbered(facts["arms"]), numbered(facts["experts"] or [])

    def named(entry: Any) -> Any:
        return {arms.get(arm, arm): share for arm, share in entry.items()} if isinstance(entry, dict) else entry

    if isinstance(advice, list):
        return list(map(named, advice))
    return {experts.get(expert, expert): named(entry) for expert, entry in advice.items()}


def _chances(learner: StoredBandit, advice: Any, allowed: Any) -> dict[str, Any]:
    facts = learner.describe()
    answer = {"arms": facts["arms"], "probabilities": None}
    if facts["experts"]:
        answer |= {"experts": facts["experts"], "expert_probabilities": learner.expert_probabilities().tolist()}
    if not facts["experts"] or advice is not None or allowed is not None:
        answer["probabilities"] = learner.probabilities(advice=_advice(learner, advice), allowed=allowed).tolist()
    return answer


def _receipt(learner: StoredBandit, feedback: list[messages.Feedback]) -> dict[str, int]:
    counted = sum(learner._update_together([Feedback(*item.row()) for item in feedback]))
    return {"counted": counted, "repeated": len(feedback) - counted}


def create_app(store: Store, *, token: str | None = None, most_bytes: int = MOST_BYTES) -> FastAPI:
    """The ASGI application that `hedgerow serve` runs. Without a token, serve it on loopback only."""
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ValueError("the token must be one or more ASCII letters, digits or signs, with no spaces")
    app = FastAPI(
        title="hedgerow", version=version("hedgerow"), summary="Durable bandits: choose an arm, then give feedback.",
        responses=_PROBLEMS, redoc_url=None, redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )  # fmt: skip
    app.add_middleware(Gate, token=token, most_bytes=as_count(most_bytes, "the limit on a body's size"))
    app.add_exception_handler(ValueError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    commit = Committer(store)

    async def answer(name: str, call: Callable[[StoredBandit], Any]) -> Response:
        return _json(await commit(lambda: call(StoredBandit(store, unquote(name)))))

    _add_decisions(app, answer)
    _add_members(app, answer)
    _add_store(app, store, commit)
    if token is not None:  # so that the documentation page offers a box for it
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return app


_Answer = Callable[[str, Callable[[StoredBandit], Any]], Any]


def _add_decisions(app: FastAPI, answer: _Answer) -> None:
    @app.post(_LEARNER + "/choose", response_model=messages.Choice)
    async def choose(name: str, body: messages.Question | None = None) -> Any:
        """Draw an arm, and log it with its probability."""
        asked = body or messages.Question()

        def draw(learner: StoredBandit) -> Any:
            advice = _advice(learner, asked.advice)
            return learner.choose(advice=advice, allowed=asked.allowed, request_id=asked.request_id)._asdict()

        return await answer(name, draw)

    @app.post(_LEARNER + "/feedback", response_model=messages.Receipt)
    async def give_feedback(name: str, body: messages.Feedback) -> Any:
        """Give a decision's loss or reward. A repeat counts once."""
        return await answer(name, lambda learner: _receipt(learner, [body]))

    @app.post(_LEARNER + "/feedback/batch", response_model=messages.Receipt)
    async def give_feedback_batch(name: str, body: messages.Batch) -> Any:
        """Give feedback on many decisions. If any of it is refused, none is learnt."""
        return await answer(name, lambda learner: _receipt(learner, body.feedback))

    @app.get(_LEARNER + "/probabilities", response_model=messages.Chances)
    async def read_probabilities(name: str) -> Any:
        """The chance of each arm, or the weight of each expert."""
        return await answer(name, lambda learner: _chances(learner, None, None))

    @app.post(_LEARNER + "/probabilities", response_model=messages.Chances)
    async def compute_probabilities(name: str, body: messages.Situation) -> Any:
        """The chance of each arm under this advice and these allowed arms. Nothing is drawn."""
        return await answer(name, lambda learner: _chances(learner, body.advice, body.allowed))

    @app.get(_LEARNER + "/certificate", response_model=messages.Regret)
    async def read_certificate(name: str, confidence: float = 0.95, best_loss: float | None = None) -> Any:
        """What can truthfully be said about the regret so far."""
        return await answer(name, lambda it: it.certificate(confidence=confidence, best_loss=best_loss).as_dict())

    @app.get(_LEARNER, response_model=messages.Learner)
    async def read_learner(name: str) -> Any:
        """The learner's names, options and counts."""
        return await answer(name, _describe)


def _add_members(app: FastAPI, answer: _Answer) -> None:
    def routes(noun: str, suffix: str, most: int) -> None:
        @app.post(f"{_LEARNER}/{noun}s", response_model=messages.Learner, name=f"add_{noun}")
        async def add(name: str, body: messages.Member) -> Any:
            def change(learner: StoredBandit) -> Any:
                as_count(len(learner.describe()[noun + "s"] or ()) + 1, f"the number of {noun}s", most=most)
                getattr(learner, "add" + suffix)(body.name)
                return _describe(learner)

            return await answer(name, change)

        @app.delete(f"{_LEARNER}/{noun}s/{{member}}", response_model=messages.Learner, name=f"remove_{noun}")
        async def remove(name: str, member: str) -> Any:
            def change(learner: StoredBandit) -> Any:
                names = numbered(learner.describe()[noun + "s"] or [])
                getattr(learner, "remove" + suffix)(names.get(unquote(member), unquote(member)))
                return _describe(learner)

            return await answer(name, change)

    routes("arm", "", messages.MOST_ARMS)
    routes("expert", "_expert", messages.MOST_EXPERTS)


def _add_store(app: FastAPI, store: Store, commit: Committer) -> None:
    @app.post("/learners", response_model=messages.Learner, status_code=201)
    async def create_learner(body: messages.NewLearner) -> Any:
        """Create a bandit, or a bandit with experts."""
        learner = await asyncio.to_thread(body.build)  # the first of its kind may have to be compiled
        return _json(await commit(lambda: _describe(store.create(body.name, learner, exist_ok=body.exist_ok))), 201)

    @app.get("/learners", response_model=list[str])
    def list_learners() -> Any:
        """The learners' names."""
        return _json(list(store))

    @app.delete(_LEARNER, status_code=204)
    async def delete_learner(name: str) -> None:
        """Remove a learner and its log for good."""
        await commit(lambda: store.delete(unquote(name)))

    @app.get(_LEARNER + "/log", response_class=StreamingResponse)
    def export_log(name: str, format: Literal["csv", "jsonl"] = "csv", start: Annotated[int, Query(ge=0)] = 0) -> Any:
        """Every decision from id `start` on, with its probability and feedback."""
        log, file = store.pages(unquote(name), start), quote(f"{unquote(name)}.{format}", safe="")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{file}", "X-Content-Type-Options": "nosniff"}
        pages, kind = (log.as_csv(), "text/csv") if format == "csv" else (log.as_json_lines(), "application/x-ndjson")
        # Read while a failure can still set the status. A later one can only break the connection.
        return StreamingResponse(itertools.chain([next(pages)], pages), headers=headers, media_type=kind)

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def check_health() -> dict[str, str]:
        """Whether the database can be read, and locked for writing."""
        await commit(lambda: len(store))
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def home() -> Any:
        return RedirectResponse("docs")
