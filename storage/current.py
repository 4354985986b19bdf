"""What is current, and what people decide about it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import sqlalchemy as sa

from storage import audit, outbox
from storage.database import Row
from storage.errors import StorageError
from storage.results import IDENTITY, add_assignment, newest, series_of
from storage.rulers import offer_ruler
from storage.series import request_work
from storage.tables import VIEW_MEASURES, assignments, current_results, decisions, results

Decision = Literal["accepted", "excluded"]

LARGEST_ID = 2**31 - 1
# The report holds the numbers too, so the view need not look them up.
_CURRENT = sa.select(
    *(column for column in current_results.c if column.name not in VIEW_MEASURES), results.c.report
).join_from(current_results, results, results.c.id == current_results.c.result_id)


def matching(table: sa.FromClause, wanted: Mapping[str, Any]) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == value for name, value in wanted.items() if value is not None]


def find_current(
    connection: sa.Connection,
    *conditions: sa.ColumnElement[bool],
    experiment: str | None = None,
    mouse_id: str | None = None,
    timepoint: int | None = None,
) -> Sequence[Row]:
    """Return rows of the view, each with its `report`. None matches everything."""
    view = current_results.c
    wanted = {"experiment": experiment, "mouse_id": mouse_id, "timepoint": timepoint}
    query = _CURRENT.where(*conditions, *matching(current_results, wanted))
    order = (view.experiment, view.mouse_id, view.timepoint, view.phase, view.result_id)
    return connection.execute(query.order_by(*(key.nulls_last() for key in order))).all()


def sound_voxels_mm(
    connection: sa.Connection, experiment: str, but_series_id: int
) -> set[tuple[float, ...]]:
    """Return the voxel sizes of the other series' results that passed or were accepted."""
    view = current_results.c
    passed = sa.and_(view.status == "ok", view.decision.is_(None))
    query = _CURRENT.with_only_columns(results.c.report["voxel_mm"]).where(
        view.experiment == experiment,
        # One that was just moved here has yet to be compared itself.
        results.c.report["experiment"].as_string() == experiment,
        view.series_id != but_series_id,
        passed | (view.decision == "accepted"),
    )
    return set(map(tuple, connection.scalars(query)))


def current_of(connection: sa.Connection, subject_ids: Sequence[int]) -> list[Row]:
    """Return these subjects' rows, in their order."""
    rows = find_current(connection, current_results.c.subject_id.in_(subject_ids))
    by_subject = {row.subject_id: row for row in rows}
    return [by_subject[one] for one in subject_ids if one in by_subject]


def subject_of(connection: sa.Connection, result_id: int) -> int:
    subject = sa.select(results.c.subject_id).where(results.c.id == result_id)
    subject_id = connection.scalar(subject) if 0 < result_id <= LARGEST_ID else None
    if subject_id is None:
        raise StorageError(f"There is no result {result_id}.")
    return int(subject_id)


def get_current(connection: sa.Connection, result_id: int) -> Row:
    """Refuse a superseded result: whoever names it has not seen the numbers that now stand."""
    subject_id = subject_of(connection, result_id)
    row = connection.execute(_CURRENT.where(current_results.c.subject_id == subject_id)).first()
    if row is None:
        raise StorageError(f"Result {result_id} is of a chest that a later analysis did not find.")
    if row.result_id != result_id:
        raise StorageError(f"Result {result_id} has been superseded by result {row.result_id}.")
    return row


def decide(
    connection: sa.Connection,
    result_id: int,
    decision: Decision,
    author: str,
    reason: str | None,
    **seen: str | None,
) -> None:
    """An acceptance is of these numbers. An exclusion is of the chest, and outlasts them.

    `seen` may give the `pair_doubt` that the author saw, if that was earlier than now.
    """
    row = get_current(connection, result_id)
    if decision == "accepted" and row.status == "failed":
        raise StorageError(f"Result {result_id} failed, so it has no numbers to accept.")
    values = {"decision": decision, "author": author, "reason": reason}
    values |= {"pair_doubt": row.pair_doubt} | seen
    connection.execute(
        decisions.insert().values(subject_id=row.subject_id, result_id=result_id, **values)
    )
    audit.record(connection, "decision", f"Result {result_id} is {decision}", author, reason)
    outbox.set_unsent(connection, result_id, "waiting" if decision == "accepted" else "held")
    if decision == "accepted":
        offer_ruler(connection, row.experiment, row.ruler_id)


def assign(
    connection: sa.Connection,
    result_id: int,
    changes: Mapping[str, Any],
    author: str | None,
    reason: str | None,
) -> int:
    """Move a result at once, and ask for objects that say the same. Return its series."""
    row = get_current(connection, result_id)
    standing = newest(connection, assignments, row.subject_id).one()
    identity = {name: getattr(standing, name) for name in (*IDENTITY, "day_source")}
    add_assignment(connection, row.subject_id, identity | dict(changes), author, reason)
    if author is not None:
        moves = ", ".join(
            f"{name} from {identity[name]} to {changes[name]}"
            for name in IDENTITY
            if changes.get(name, identity[name]) != identity[name]
        )
        what = f"Result {result_id}: {moves or 'confirmed'}"
        audit.record(connection, "assignment", what, author, reason)
    request_work(connection, [row.series_id], "measure")
    return int(row.series_id)


def send_again(connection: sa.Connection, delivery_id: int) -> None:
    """Make a delivery due now, sent or not, unless its result may not leave the node."""
    is_id = 0 < delivery_id <= LARGEST_ID
    if (delivery := outbox.get_delivery(connection, delivery_id) if is_id else None) is None:
        raise StorageError(f"There is no delivery {delivery_id}.")
    if delivery.state == "waiting":
        series_id = series_of(connection, delivery.result_id).id
    else:
        row = get_current(connection, delivery.result_id)
        if delivery.state != "sent" or row.decision == "excluded":
            raise StorageError(f"Result {row.result_id} is held or excluded. Accept it first.")
        series_id = row.series_id
    outbox.make_due(connection, delivery, series_id)
    what = f"Delivery {delivery_id} of result {delivery.result_id} to {delivery.destination}"
    audit.record(connection, "delivery", f"{what} is queued")
