"""Current results as the command line and the API give them. Light to import."""

from collections.abc import Mapping
from typing import Any

from dicomnode.report import Identity
from storage.current import find_current
from storage.database import Database, Row

# GROUP is a reserved word in SQL.
_COLUMNS = {field: field for field in Identity.model_fields} | {"group": "group_name"}


def identity_of(row: Row) -> Identity:
    return Identity(**{field: getattr(row, column) for field, column in _COLUMNS.items()})


def identity_columns(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {_COLUMNS[field]: value for field, value in fields.items()}


def list_results(
    database: Database,
    experiment: str | None = None,
    mouse_id: str | None = None,
    timepoint: int | None = None,
) -> list[dict[str, Any]]:
    """Return each result as in result.json, under its newest assignment and with its standing."""
    with database.read() as connection:
        rows = find_current(
            connection, experiment=experiment, mouse_id=mouse_id, timepoint=timepoint
        )
    return [
        {
            "result_id": row.result_id,
            "series_id": row.series_id,
            **row.report,
            **dict(identity_of(row)),
            "decision": row.decision,
            "decided_by": row.decided_by,
            "decision_reason": row.decision_reason,
            "poolable": bool(row.poolable),
            "cautions": _cautions(row),
            "ruler_id": row.ruler_id,
            "analysed_at": row.analysed_at.isoformat(),
        }
        for row in rows
    ]


def _cautions(row: Row) -> list[str]:
    """Return why numbers that may be right in themselves should not be pooled with others."""
    cautions = []
    if row.pending:
        cautions.append("A new analysis is pending, and will supersede this result.")
    if row.status == "failed" or row.decision == "excluded":
        return cautions
    if row.rivals:
        cautions.append(
            f"This animal, timepoint and phase has {row.rivals + 1} results. "
            "Exclude or reassign all but one."
        )
    # An experiment whose results are all still held has no ruler yet.
    is_held = row.status == "review" and row.decision is None
    if row.experiment is not None and not row.on_ruler and not is_held:
        cautions.append(
            "Its model, profile, calibration method or lungnode version is not the one fixed "
            "for its experiment. `lungnode rerun --experiment` makes them alike."
        )
    needed = {"experiment": row.experiment, "mouse": row.mouse_id}
    needed |= {"timepoint": row.timepoint, "phase": row.phase}
    if unknown := [name for name, value in needed.items() if value is None]:
        cautions.append(f"Not known: {', '.join(unknown)}. `lungnode assign` sets that.")
    return cautions
