"""The bodies of the service's requests and answers. They are also its OpenAPI schema."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.core.tuning import Tuned
from hedgerow.live.store.names import LONGEST_NAME

MOST_ARMS, MOST_EXPERTS, MOST_FEEDBACK = 10_000, 1_000, 10_000

Label = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
Name = str | int
Advice = Name | list[float] | dict[str, float]


class Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Tuning(Message):
    horizon: int | None = None
    best_loss: float | None = None


class NewLearner(Message):
    """The options are those of `Bandit`, or with `experts` those of `BanditWithExperts`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "checkout", "arms": ["a", "b"], "wait": 600, "missing": 0}]}
    )

    name: Label
    arms: Annotated[int, Field(le=MOST_ARMS)] | Annotated[list[Name], Field(max_length=MOST_ARMS)]
    experts: Annotated[int, Field(le=MOST_EXPERTS)] | Annotated[list[Name], Field(max_length=MOST_EXPERTS)] | None = (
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

    def build(self) -> Bandit | BanditWithExperts:
        options = self.model_dump(exclude={"name", "exist_ok"}, exclude_none=True)
        if isinstance(self.scale, Tuning):
            options["scale"] = Tuned(**options["scale"])
        if self.experts is None and self.clip is not None:
            raise ValueError("clip applies only to a learner with experts")
        return Bandit(**options) if self.experts is None else BanditWithExperts(**options)


class Situation(Message):
    allowed: Annotated[list[Name] | None, Field(description="The arms in play. Default: all.")] = None
    advice: Annotated[
        list[Advice] | dict[str, Advice] | None,
        Field(description="An arm or a distribution from each expert, in order or by name."),
    ] = None


class Question(Situation):
    model_config = ConfigDict(json_schema_extra={"examples": [{"request_id": "order-1041"}]})

    request_id: Annotated[Label | int | None, Field(description="Your own id. A repeat gets the same decision.")] = None


class Feedback(Message):
    """One of `id` and `request_id`, and one of `loss` and `reward`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"id": 0, "reward": 1}]})

    id: int | None = None
    request_id: Label | int | None = None
    loss: float | None = None
    reward: float | None = None

    def row(self) -> tuple[int | None, str | int | None, float | None, float | None]:
        return self.id, self.request_id, self.loss, self.reward


class Batch(Message):
    feedback: Annotated[list[Feedback], Field(max_length=MOST_FEEDBACK)]


class Member(Message):
    name: Name


class Choice(BaseModel):
    id: int
    arm: Name
    probability: float


class Receipt(BaseModel):
    counted: int
    repeated: int


class Chances(BaseModel):
    arms: list[Name]
    probabilities: list[float] | None = Field(description="Null if the learner needs advice and none was given.")
    experts: list[Name] | None = None
    expert_probabilities: list[float] | None = None


class Learner(BaseModel):
    name: str
    arms: list[Name]
    experts: list[Name] | None
    potential: str
    estimator: str
    scale: float
    clip: float | None
    bounds: list[float]
    wait: float | None
    missing: float | Literal["drop"] | None
    decisions: int
    pending: int
    expired: int


class Regret(BaseModel):
    rounds: int
    regret: float
    bound: float | None
    penalty: float | None
    stability: float | None
    guarantee: float | None
    high_probability_bound: float
    confidence: float
    loss: float
    unheard: int
    claim: str


class Problem(BaseModel):
    detail: str


def numbered(names: list[Any]) -> dict[str, Any]:
    """From text to name, because a URL or a JSON key can only spell the arm 0 as "0"."""
    return {str(name): name for name in names}
