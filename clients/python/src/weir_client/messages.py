"""What a program asks of Weir, and what Weir answers. All times are in seconds."""

import secrets
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Call:
    """A call to ask Weir about: who makes it, and what it costs."""

    attributes: Mapping[str, str | None] = field(default_factory=dict)
    """These find the call's client and limits. Weir trusts a `tenant`, so verify it first."""
    _: KW_ONLY
    hits: int = 1
    """How many requests the call counts as. With 0, it only asks whether one would pass."""
    meters: Mapping[str, int] = field(default_factory=dict)
    """How much the call uses of each meter, such as `tokens`."""
    dry_run: bool = False
    """A call that asks for something gets its answer, but is not charged and takes no place."""
    idempotency_key: str = ""
    """The same call with the same key is charged once, however often it is sent."""


@dataclass(slots=True)
class WrittenAmounts:
    """A limit's amounts as people read them, such as `$12.50`."""

    symbol: str
    decimals: int
    """With 6, the numbers of the limit are millionths."""
    size: str
    used: str
    remaining: str
    overage: str


@dataclass(slots=True)
class Limit:
    """The state of one limit."""

    name: str
    kind: str
    """`SLIDING_WINDOW`, `TOKEN_BUCKET`, `QUOTA`, `PACE`, `CONCURRENT` or `BALANCE`."""
    meter: str
    """This is empty for a limit on requests."""
    description: str
    size: int
    used: int
    remaining: int
    reset_after: float
    """The time until nothing is used."""
    exceeded: bool
    """The limit has no room for this call. In shadow, that refuses nothing."""
    retry_after: float | None
    shadow: bool
    shared: bool
    overage: int | None = None
    """How far the usage is above the size. Only a soft limit has it."""
    written: WrittenAmounts | None = None
    """Only a limit whose meter has a symbol or decimals has it."""


@dataclass(slots=True)
class Usage:
    """The state of a client's limits."""

    client: str = ""
    tier: str = ""
    limits: list[Limit] = field(default_factory=list)
    degraded: bool = False
    """Redis was slow or away, so the replica went by its own share of the limits."""


@dataclass(slots=True)
class Decision(Usage):
    """Weir's answer to a call, with every limit that the call met."""

    allowed: bool = True
    failed_open: bool = False
    """Weir gave no decision, and the client has allowed the call by itself."""
    refused_by: str = ""
    detail: str = ""
    """A sentence that explains a refusal."""
    retry_after: float | None = None
    """After this long a refused call passes. It is None if waiting will not help."""
    delay: float = 0
    """How long the call was held for its turn."""
    reservation: str = ""
    lease_length: float = 0
    """The lease ends after this long unless it is renewed."""
    expects_release: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    """The HTTP headers for the end client."""
    problem: str = ""
    """The body of a 429 for the end client, in application/problem+json."""


def random_id() -> str:
    """Returns a new lease ID or idempotency key."""
    return secrets.token_hex(16)


def for_retries(call: Call, patience: float) -> Call:
    """Gives the call an idempotency key if it may be sent again."""
    if call.idempotency_key or patience <= 0:
        return call
    return replace(call, idempotency_key=random_id())


def write_call(call: Call) -> Json:
    """Leaves out the fields that have their defaults, since not every method takes them all."""
    request: Json = {"attributes": dict(call.attributes), "hits": call.hits}
    if call.meters:
        request["meters"] = dict(call.meters)
    if call.dry_run:
        request["dryRun"] = True
    if call.idempotency_key:
        request["idempotencyKey"] = call.idempotency_key
    return request


def read_usage(answer: Json) -> Usage:
    limits = [_read_limit(limit) for limit in answer["limits"]]
    return Usage(answer["client"], answer["tier"], limits, answer["degraded"])


def read_decision(answer: Json) -> Decision:
    return Decision(
        client=answer["client"],
        tier=answer["tier"],
        limits=[_read_limit(limit) for limit in answer["limits"]],
        degraded=answer["degraded"],
        allowed=answer["allowed"],
        refused_by=answer["refusedBy"],
        detail=answer["detail"],
        retry_after=_read_retry_time(answer),
        delay=int(answer["delayMs"]) / 1000,
        reservation=answer["reservation"],
        lease_length=int(answer["leaseMs"]) / 1000,
        expects_release=answer.get("expectsRelease", False),
        headers=answer["headers"],
        problem=answer["problem"],
    )


def _read_limit(limit: Json) -> Limit:
    return Limit(
        name=limit["name"],
        kind=limit["kind"],
        meter=limit["meter"],
        description=limit["description"],
        size=int(limit["size"]),
        used=int(limit["used"]),
        remaining=int(limit["remaining"]),
        reset_after=int(limit["resetAfterMs"]) / 1000,
        exceeded=limit["exceeded"],
        retry_after=_read_retry_time(limit),
        shadow=limit["shadow"],
        shared=limit["shared"],
        overage=int(limit["overage"]) if "overage" in limit else None,
        written=_read_written(limit["written"]) if "written" in limit else None,
    )


def _read_written(written: Json) -> WrittenAmounts:
    return WrittenAmounts(*(written[known.name] for known in fields(WrittenAmounts)))


def _read_retry_time(message: Json) -> float | None:
    return int(message["retryAfterMs"]) / 1000 if "retryAfterMs" in message else None
