"""A ruler is all that decides a scan's numbers besides the scan. An experiment has one."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import sqlalchemy as sa

from storage.tables import experiments, rulers


@dataclass(frozen=True)
class Ruler:
    model_sha256: str
    profile: dict[str, Any]
    """Without its calibration rule."""
    calibration_method: str
    lungnode_version: str


def ruler_id(connection: sa.Connection, ruler: Ruler) -> int:
    """Return the ruler's number, entering it if it is new."""
    sha256 = hashlib.sha256(json.dumps(asdict(ruler), sort_keys=True).encode()).hexdigest()
    known = connection.scalar(sa.select(rulers.c.id).where(rulers.c.sha256 == sha256))
    insert = rulers.insert().values(sha256=sha256, **asdict(ruler)).returning(rulers.c.id)
    return int(known or connection.execute(insert).scalar_one())


def experiment_ruler(connection: sa.Connection, experiment: str | None) -> Ruler | None:
    query = sa.select(*(rulers.c[field.name] for field in fields(Ruler))).join(experiments)
    row = connection.execute(query.where(experiments.c.name == experiment)).first()
    return None if row is None else Ruler(*row)


def set_ruler(connection: sa.Connection, experiment: str, number: int | None) -> None:
    """Replace an experiment's ruler. After None, its next result fixes a new one."""
    update = experiments.update().where(experiments.c.name == experiment).values(ruler_id=number)
    if not connection.execute(update).rowcount:
        connection.execute(experiments.insert().values(name=experiment, ruler_id=number))


def offer_ruler(connection: sa.Connection, experiment: str | None, number: int) -> None:
    """Fix a named experiment's ruler, unless it has one."""
    if experiment is not None and experiment_ruler(connection, experiment) is None:
        set_ruler(connection, experiment, number)
