"""A store over HTTP."""

import functools
import itertools
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

from hedgerow.live.service.committer import Committer
from hedgerow.live.store.choosing import Question
from hedgerow.live.store.errors import StoreError
from hedgerow.live.store.names import by_text
from hedgerow.live.store.store import Store
from hedgerow.live.store.stored import StoredBandit
from hedgerow.support.checks import as_count
from hedgerow.support.extras import needs_extra

with needs_extra("serve"):
    from fastapi import FastAPI, Query
    from fastapi.exceptions import RequestValidationError
    from fastapi.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse
    from fastapi.routing import APIRoute
    from prometheus_client import CONTENT_TYPE_LATEST

    from hedgerow.live.service import messages, status
    from hedgerow.live.service.answers import as_json, explained, refuse
    from hedgerow.live.service.gate import Gate
    from hedgerow.live.service.metrics import Metrics, Stopwatch
    from hedgerow.live.service.shortcut import Shortcut

MOST_BYTES = 2**20
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": messages.Problem, "description": "The request was refused, and nothing was learnt."},
    503: {"model": messages.Problem, "description": "The database is out of reach, full, damaged or held. Try again."},
}
_LEARNER = "/learners/{name}"
_Answer = Callable[[str, Callable[[StoredBandit], Any]], Any]


def create_app(store: Store, *, token: str | None = None, most_bytes: int = MOST_BYTES) -> FastAPI:
    """The ASGI application that `hedgerow serve` runs. Without a token, serve it on loopback only."""
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ValueError("the token must be one or more ASCII letters, digits or signs, with no spaces")
    app = FastAPI(
        title="hedgerow", version=version("hedgerow"), summary="Durable bandits: choose an arm, then give feedback.",
        responses=_PROBLEMS, redoc_url=None, redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )  # fmt: skip
    committer, metrics = Committer(store), Metrics(store)
    app.add_exception_handler(ValueError, refuse)
    app.add_exception_handler(RequestValidationError, refuse)

    async def answer(name: str, work: Callable[[StoredBandit], Any]) -> Response:
        name = unquote(name)
        return as_json(await committer.call(("learner", name), lambda: work(StoredBandit(store, name))))

    _add_decisions(app, committer, answer)
    _add_readings(app, answer)
    _add_changes(app, answer)
    _add_store(app, store, committer)
    _add_watching(app, store, committer, metrics)
    routes = {route.name: route for route in app.routes if isinstance(route, APIRoute)}
    busiest: Any = {
        "choose": (routes["choose"], messages.Question),
        "feedback": (routes["give_feedback"], messages.Feedback),
    }
    app.add_middleware(Shortcut, routes=busiest)  # a request meets these three in the opposite order
    app.add_middleware(Gate, token=token, most_bytes=as_count(most_bytes, "the limit on a body's size"))
    app.add_middleware(Stopwatch, seconds=metrics.seconds)
    if token is not None:  # so that the documentation page offers a box for it
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return app


def _only(results: list[Any]) -> Any:
    (result,) = results
    if isinstance(result, ValueError):
        raise result
    return result


def _batch_receipt(items: list[Any], results: list[Any]) -> dict[str, Any]:
    words, refused = [], []
    for index, (item, result) in enumerate(zip(items, results, strict=True)):
        if isinstance(result, ValueError):
            words.append("refused")
            ids = {key: getattr(item, key, None) for key in ("id", "request_id")}
            refused.append(dict(zip(("status", "detail"), explained(result), strict=True), index=index, **ids))
        else:
            words.append("counted" if result else "repeated")
    return {
        "counted": words.count("counted"),
        "repeated": words.count("repeated"),
        "results": words,
        "refused": refused,
    }


def _add_decisions(app: FastAPI, committer: Committer, answer: _Answer) -> None:
    @app.post(_LEARNER + "/choose", response_model=messages.Choice)
    async def choose(name: str, body: messages.Question | None = None) -> Any:
        """Draw an arm, and log it with its probability."""
        question = body.question() if body else Question()
        return as_json(_only(await committer.submit(unquote(name), [question]))._asdict())

    @app.post(_LEARNER + "/feedback", response_model=messages.Receipt)
    async def give_feedback(name: str, body: messages.Feedback) -> Any:
        """Give a decision's loss or reward. A repeat counts once."""
        is_new = _only(await committer.submit(unquote(name), feedback=[body.row()]))
        return as_json({"counted": int(is_new), "repeated": int(not is_new)})

    @app.post(_LEARNER + "/feedback/batch", response_model=messages.BatchReceipt)
    async def give_feedback_batch(name: str, body: messages.Batch) -> Any:
        """Give feedback on many decisions. The good items are learnt, and each bad one is reported."""
        items = body.feedback
        rows = [item.row() for item in items if isinstance(item, messages.Feedback)]
        if body.all_or_nothing:
            for index, item in enumerate(items):
                if isinstance(item, ValueError):
                    raise ValueError(f"feedback.{index}.{explained(item)[1]}")
            return await answer(name, lambda learner: _batch_receipt(items, learner._update_together(rows)))
        learnt = iter(await committer.submit(unquote(name), feedback=rows))
        return as_json(
            _batch_receipt(items, [item if isinstance(item, ValueError) else next(learnt) for item in items])
        )


def _describe(learner: StoredBandit) -> dict[str, Any]:
    facts = learner.describe()
    return {**facts, "potential": None if facts["potential"] is None else repr(facts["potential"])}


def _add_readings(app: FastAPI, answer: _Answer) -> None:
    @app.get(_LEARNER, response_model=messages.Learner)
    async def read_learner(name: str) -> Any:
        """The learner's names, options and counts."""
        return await answer(name, _describe)

    @app.get(_LEARNER + "/probabilities", response_model=messages.Chances)
    async def read_probabilities(name: str) -> Any:
        """The chance of each arm, or the weight of each expert."""
        return await answer(name, lambda learner: learner._chances(Question()))

    @app.post(_LEARNER + "/probabilities", response_model=messages.Chances)
    async def compute_probabilities(name: str, body: messages.Situation) -> Any:
        """The chance of each arm under this advice or context, and these allowed arms. Nothing is drawn."""
        return await answer(name, lambda learner: learner._chances(body.question()))

    @app.get(_LEARNER + "/standings")
    async def read_standings(name: str, confidence: float = 0.95) -> Any:
        """Which arm is winning, and what stopping now could cost. It stays valid however often you look."""
        return await answer(name, lambda learner: learner.standings(confidence).as_dict())

    @app.get(_LEARNER + "/certificate", response_model=messages.Regret)
    async def read_certificate(
        name: str, confidence: float | None = None, best_loss: float | None = None, model_error: float | None = None
    ) -> Any:
        """What can truthfully be said about the regret so far. Only a learner with features takes `model_error`."""
        given = {"confidence": confidence, "best_loss": best_loss, "model_error": model_error}
        options = {option: value for option, value in given.items() if value is not None}
        return await answer(name, lambda learner: learner.certificate(**options).as_dict())

    @app.get(_LEARNER + "/changes")
    async def read_changes(name: str, most: int = 100) -> Any:
        """The latest changes to its options, arms and experts, newest first."""
        return await answer(name, lambda learner: learner.changes(most))


def _add_changes(app: FastAPI, answer: _Answer) -> None:
    @app.patch(_LEARNER, response_model=messages.Learner)
    async def configure_learner(name: str, body: messages.Options) -> Any:
        """Change the options that are given, as a logged event."""

        def change(learner: StoredBandit) -> Any:
            learner.configure(**body.model_dump(exclude_unset=True))
            return _describe(learner)

        return await answer(name, change)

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
                names = by_text(learner.describe()[noun + "s"] or [])
                getattr(learner, "remove" + suffix)(names.get(unquote(member), unquote(member)))
                return _describe(learner)

            return await answer(name, change)

    routes("arm", "", messages.MOST_ARMS)
    routes("expert", "_expert", messages.MOST_EXPERTS)


def _add_store(app: FastAPI, store: Store, committer: Committer) -> None:
    kept: Any = {200: {"model": messages.Created, "description": "It already existed, and is kept as it was."}}

    @app.post("/learners", response_model=messages.Created, status_code=201, responses=kept)
    async def create_learner(body: messages.NewLearner) -> Any:
        """Create a bandit: plain, with experts, or with features."""
        learner = await committer.call("build", body.build, may_be_long=True)  # the first of a kind has to be compiled

        def create() -> Response:
            differences = store._create(body.name, learner, body.exist_ok)
            facts = _describe(StoredBandit(store, body.name))
            return as_json({**facts, "differences": differences or []}, 201 if differences is None else 200)

        return await committer.call(("learner", body.name), create)

    @app.get("/learners", response_model=list[str])
    async def list_learners() -> Any:
        """The learners' names."""
        return as_json(await committer.call("names", lambda: list(iter(store))))

    @app.delete(_LEARNER, status_code=204)
    async def delete_learner(name: str) -> None:
        """Remove a learner and its log for good."""
        await committer.call(("learner", unquote(name)), lambda: store.delete(unquote(name)), may_be_long=True)

    @app.get(_LEARNER + "/log", response_class=StreamingResponse)
    def export_log(name: str, format: Literal["csv", "jsonl"] = "csv", start: Annotated[int, Query(ge=0)] = 0) -> Any:
        """Every decision from id `start` on, with its probability and feedback."""
        log, file = store.pages(unquote(name), start), quote(f"{unquote(name)}.{format}", safe="")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{file}", "X-Content-Type-Options": "nosniff"}
        pages, kind = (log.as_csv(), "text/csv") if format == "csv" else (log.as_json_lines(), "application/x-ndjson")
        # Read while a failure can still set the status. A later one can only break the connection.
        return StreamingResponse(itertools.chain([next(pages)], pages), headers=headers, media_type=kind)


def _add_watching(app: FastAPI, store: Store, committer: Committer, metrics: Metrics) -> None:
    @app.get("/status", response_class=HTMLResponse)
    async def show_store() -> Any:
        """A page that lists the learners."""
        return await _page(committer, None, functools.partial(status.store_page, store))

    @app.get(_LEARNER + "/status", response_class=HTMLResponse)
    async def show_learner(name: str) -> Any:
        """A page of the learner's standings, traffic, rewards and feedback."""
        return await _page(committer, unquote(name), functools.partial(status.learner_page, store, unquote(name)))

    @app.get("/metrics", response_class=Response)
    async def read_metrics() -> Any:
        """Requests and learners, for Prometheus."""
        return Response(await committer.call("metrics", metrics.text), media_type=CONTENT_TYPE_LATEST)

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def check_health() -> Any:
        """Whether the database can be read, and locked for writing."""
        try:
            await committer.call("health", lambda: store._database.write("", lambda: len(store)))
        except StoreError as error:  # this route needs no token, so it does not say where the database is
            raise StoreError("the database" + str(error).removeprefix(store.name).partition(" (")[0]) from None
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def home() -> Any:
        return RedirectResponse("docs")


async def _page(committer: Committer, learner: str | None, render: Callable[[], str]) -> Response:
    """An outage gives a page too, which reloads itself like the others, and so outlasts it."""
    try:
        return HTMLResponse(await committer.call(("page", learner), render), headers=status.HEADERS)
    except StoreError as error:
        code, detail = explained(error)
        return HTMLResponse(status.problem_page(detail), code, status.HEADERS)
