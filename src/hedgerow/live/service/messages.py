"""The bodies of the service's requests and answers. They are also its OpenAPI schema."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.bandits.base import BanditBase
from hedgerow.learners.bandits.contextual.bandit import ContextualBandit
from hedgerow.learners.core.tuning import Tuned
from hedgerow.live.store import choosing, settling
from hedgerow.live.store.names import LONGEST_NAME

MOST_ARMS, MOST_EXPERTS, MOST_FEATURES, MOST_FEEDBACK = 10_000, 1_000, 1_000, 10_000

Label = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
Name = str | int
Value = float | int | str | bool | None
Advice = Name | list[float] | dict[str, float]


class Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Tuning(Message):
    horizon: int | None = None
    best_loss: float | None = None


class NewLearner(Message):
    """The options are those of `Bandit`, with `experts` of `BanditWithExperts`, and with `features` of
    `ContextualBandit`.
    """

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "checkout", "arms": ["a", "b"], "wait": 600, "missing": 0}]}
    )

    name: Label
    arms: Annotated[int, Field(le=MOST_ARMS)] | Annotated[list[Name], Field(max_length=MOST_ARMS)]
    experts: Annotated[int, Field(le=MOST_EXPERTS)] | Annotated[list[Name], Field(max_length=MOST_EXPERTS)] | None = (
        None
    )
    features: Annotated[int, Field(le=MOST_FEATURES)] | Annotated[list[str], Field(max_length=MOST_FEATURES)] | None = (
        None
    )
    potential: str | None = None
    scale: float | Tuning | None = None
    estimator: str | None = None
    bounds: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    floor: float | None = None
    discount: float | None = None
    clip: float | Literal["auto"] | None = None
    wait: Annotated[float | None, Field(description="Seconds that feedback may take.")] = None
    missing: Annotated[float | Literal["drop"] | None, Field(description="The reward that silence means.")] = None
    resampling_cap: int | None = None
    seed: int | None = None
    exist_ok: Annotated[bool, Field(description="Keep a learner that already has this name.")] = False

    def build(self) -> BanditBase:
        options = self.model_dump(exclude={"name", "exist_ok"}, exclude_none=True)
        if isinstance(self.scale, Tuning):
            options["scale"] = Tuned(**options["scale"])
        if self.experts is None and self.clip is not None:
            raise ValueError("clip applies only to a learner with experts")
        if self.features is None:
            return Bandit(**options) if self.experts is None else BanditWithExperts(**options)
        if foreign := options.keys() & {"experts", "estimator", "resampling_cap"}:
            raise ValueError(f"{min(foreign)} does not apply to a learner with features")
        return ContextualBandit(**options)


class Situation(Message):
    allowed: Annotated[list[Name] | None, Field(description="The arms in play. Default: all.")] = None
    advice: Annotated[
        list[Advice] | dict[str, Advice] | None,
        Field(description="An arm or a distribution from each expert, in order or by name."),
    ] = None
    context: Annotated[
        list[Value] | dict[str, Value] | None, Field(description="The value of each feature, in order or by name.")
    ] = None

    def question(self) -> choosing.Question:
        return choosing.Question(self.advice, self.context, self.allowed, keys_are_text=True)


class Question(Situation):
    model_config = ConfigDict(json_schema_extra={"examples": [{"request_id": "order-1041"}]})

    request_id: Annotated[Label | int | None, Field(description="Your own id. A repeat gets the same decision.")] = None
    user: Annotated[Label | int | None, Field(description="Keeps their arm until it is removed or not allowed.")] = None

    def question(self) -> choosing.Question:
        return choosing.Question(
            self.advice, self.context, self.allowed, self.request_id, self.user, keys_are_text=True
        )


class Feedback(Message):
    """One of `id` and `request_id`, and one of `loss` and `reward`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"id": 0, "reward": 1}]})

    id: int | None = None
    request_id: Label | int | None = None
    loss: float | None = None
    reward: float | None = None

    def row(self) -> settling.Feedback:
        return settling.Feedback(self.id, self.request_id, self.loss, self.reward)


def _or_its_error(item: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(item)
    except ValidationError as error:
        return error


class Batch(Message):
    """A malformed item is kept as its error, so that it is reported like any other bad one."""

    feedback: Annotated[list[Annotated[Feedback, WrapValidator(_or_its_error)]], Field(max_length=MOST_FEEDBACK)]
    all_or_nothing: Annotated[bool, Field(description="Refuse the whole batch if any item is bad.")] = False


class Options(Message):
    """Those that are left out stay as they are."""

    floor: float = 0.0
    wait: float | None = None
    missing: float | Literal["drop"] | None = None


class Member(Message):
    name: Name


class Choice(BaseModel):
    id: int
    arm: Name
    probability: float


class Receipt(BaseModel):
    counted: int
    repeated: int


class Refusal(BaseModel):
    index: int
    id: int | None
    request_id: Name | None
    status: int = Field(description="What this item would have got on its own.")
    detail: str


class BatchReceipt(Receipt):
    results: list[Literal["counted", "repeated", "refused"]]
    refused: list[Refusal]


class Chances(BaseModel):
    arms: list[Name]
    probabilities: list[float] | None = Field(
        description="Null if the learner needs advice or a context, and none was given."
    )
    experts: list[Name] | None = None
    expert_probabilities: list[float] | None = None


class Learner(BaseModel):
    name: str
    kind: Literal["Bandit", "BanditWithExperts", "ContextualBandit"]
    arms: list[Name]
    experts: list[Name] | None
    features: list[Name] | None
    potential: str | None
    estimator: str | None
    tuning: float | Tuning | None = Field(description="The option `scale`, as it was given.")
    scale: float | None = Field(description="The scale now.")
    clip: float | None
    bounds: list[float]
    floor: float
    discount: float
    wait: float | None
    missing: float | Literal["drop"] | None
    resampling_cap: int | None
    decisions: int
    pending: int
    expired: int
    late: int = Field(description="Expired decisions whose feedback came afterwards.")
    slowest: float = Field(description="The most seconds that late feedback took.")
    trimmed: int = Field(description="Decisions that have been trimmed from the log.")


class Created(Learner):
    differences: list[str] = Field(description="With `exist_ok`, each option in which the kept learner differs.")


class Regret(BaseModel):
    rounds: int
    regret: float
    bound: float | None
    penalty: float | None
    stability: float | None
    guarantee: float | None
    high_probability_bound: float | None = None
    confidence: float | None = None
    prediction_error: float | None = None
    restarts: int | None = None
    loss: float
    unheard: int
    claim: str


class Problem(BaseModel):
    detail: str
