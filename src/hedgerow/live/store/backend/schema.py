"""The store's tables, and the migrations from each version to the next."""

from __future__ import annotations

from typing import NamedTuple


class Dialect(NamedTuple):
    """The words in which two databases' schemas differ."""

    arm: str
    """A type that keeps a name as it was given, so that the arm "007" does not become 7."""
    blob: str
    integer: str
    real: str
    serial_key: str
    row_number: str
    """The column `rowid`, unless every table has it."""
    clustered: str
    """What makes a table be stored in the order of its primary key."""
    decision_key: str
    user_key: str
    indexes: tuple[str, ...]


SQLITE = Dialect(
    arm="", blob="BLOB", integer="INTEGER", real="REAL", serial_key="INTEGER PRIMARY KEY AUTOINCREMENT", row_number="",
    clustered="WITHOUT ROWID", decision_key="learner, id", user_key="learner, user_hash",
    indexes=(
        "CREATE UNIQUE INDEX names ON learners (name)",
        "CREATE UNIQUE INDEX requests ON decisions (learner, request_id) WHERE request_id IS NOT NULL",
        "CREATE INDEX labels ON arm_changes (learner, label)",
    ),
)  # fmt: skip

# Keys put the learner last: the planner takes a learner that is newer than its statistics to have no rows, and would
# scan them all to find a few. Names get hash indexes, because a B-tree refuses entries over 2,704 bytes.
POSTGRES = Dialect(
    arm="JSONB", blob="BYTEA", integer="BIGINT", real="DOUBLE PRECISION",
    serial_key="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    row_number=", rowid BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", clustered="", decision_key="id, learner",
    user_key="user_hash, learner",
    indexes=(
        "ALTER TABLE learners ADD CONSTRAINT names EXCLUDE USING hash (name WITH =)",
        "CREATE INDEX requests ON decisions USING hash (request_id) WHERE request_id IS NOT NULL",
        "CREATE INDEX labels ON arm_changes (learner)",
    ),
)  # fmt: skip

# `step` counts a learner's events, and `roster` is the step at which its arms last changed. The log begins at
# `first_id`. A decision holds its ticket while it is pending, and `late` is the seconds that late feedback took.
_TABLES = """
CREATE TABLE learners (
    learner {serial_key}, name TEXT NOT NULL, wait {real}, missing_loss {real}, missing_reward {real},
    first_id {integer} NOT NULL DEFAULT 0, late {integer} NOT NULL DEFAULT 0, slowest {real} NOT NULL DEFAULT 0
);
CREATE TABLE snapshots (
    learner {integer} NOT NULL, step {integer} NOT NULL, made {integer} NOT NULL, pending {integer} NOT NULL,
    expired {integer} NOT NULL, roster {integer} NOT NULL, state {blob} NOT NULL, PRIMARY KEY (learner, step)
);
CREATE TABLE arm_changes (
    learner {integer} NOT NULL, step {integer} NOT NULL, arm {arm} NOT NULL, label TEXT NOT NULL,
    joined {integer} NOT NULL {row_number}
);
CREATE TABLE events (
    learner {integer}, step {integer}, facts TEXT NOT NULL, numbers {blob} NOT NULL, checksum {integer} NOT NULL,
    PRIMARY KEY (learner, step)
) {clustered};
CREATE TABLE decisions (
    learner {integer}, id {integer}, request_id TEXT, time {real} NOT NULL, arm {arm} NOT NULL,
    probability {real} NOT NULL, roster {integer} NOT NULL, available TEXT, step {integer} NOT NULL,
    status TEXT NOT NULL, loss {real}, reward {real}, settled_step {integer}, context TEXT, late {real},
    ticket_facts TEXT, ticket_numbers {blob}, ticket_checksum {integer}, PRIMARY KEY ({decision_key})
) {clustered}
"""
_ADDED_IN_2 = """
CREATE INDEX waiting ON decisions (learner, time, id) WHERE status = 'pending';
CREATE TABLE changes (
    learner {integer}, step {integer}, time {real} NOT NULL, change TEXT NOT NULL, PRIMARY KEY (learner, step)
) {clustered};
CREATE TABLE users (
    learner {integer}, user_hash TEXT, arm {arm} NOT NULL, PRIMARY KEY ({user_key})
) {clustered}
"""
_FROM_1 = """
ALTER TABLE learners ADD first_id {integer} NOT NULL DEFAULT 0;
ALTER TABLE learners ADD late {integer} NOT NULL DEFAULT 0;
ALTER TABLE learners ADD slowest {real} NOT NULL DEFAULT 0;
ALTER TABLE decisions ADD context TEXT;
ALTER TABLE decisions ADD late {real};
ALTER TABLE decisions ADD ticket_facts TEXT;
ALTER TABLE decisions ADD ticket_numbers {blob};
ALTER TABLE decisions ADD ticket_checksum {integer};
UPDATE decisions SET ticket_facts = pending.facts, ticket_numbers = pending.numbers, ticket_checksum = pending.checksum
FROM pending WHERE decisions.learner = pending.learner AND decisions.id = pending.id;
DROP TABLE pending;
"""

MIGRATIONS = [_FROM_1 + _ADDED_IN_2]
"""The first takes version 1 to version 2, and so on."""
VERSION = len(MIGRATIONS) + 1


class Table(NamedTuple):
    """How to read all that a learner has in a table."""

    order: str
    columns: tuple[str, ...]


TABLES = {
    "snapshots": Table("step", ("step", "made", "pending", "expired", "roster", "state")),
    "arm_changes": Table("rowid", ("step", "arm", "label", "joined")),
    "events": Table("step", ("step", "facts", "numbers", "checksum")),
    "changes": Table("step", ("step", "time", "change")),
    "users": Table("user_hash", ("user_hash", "arm")),
    "decisions": Table("id", (
        "id", "request_id", "time", "arm", "probability", "roster", "available", "step", "status", "loss", "reward",
        "settled_step", "context", "late", "ticket_facts", "ticket_numbers", "ticket_checksum",
    )),
}  # fmt: skip
"""Every table but `learners`."""


def upgrade(version: int, dialect: Dialect) -> list[str]:
    """The statements that bring a database to today's schema. An empty one has version 0."""
    scripts = MIGRATIONS[version - 1 :] if version else [_TABLES, _ADDED_IN_2, *dialect.indexes]
    return [statement for script in scripts for statement in script.format(**dialect._asdict()).split(";")]
