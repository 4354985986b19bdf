"""Commits a series' results and queues their objects, in one transaction or not at all."""

import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import sqlalchemy as sa

from dicomnode.formats.headers import read_header
from dicomnode.home import Home
from dicomnode.listing import identity_columns, identity_of
from dicomnode.logs import without_values
from dicomnode.origin import scan_date
from dicomnode.rendering import Outcome
from dicomnode.report import Identity, Report
from dicomnode.scheduling.job import Analysis
from dicomnode.scheduling.plan import Plan, naming_of, same_visits, voxel_sizes
from dicomnode.studies import identify
from dicomnode.studies.pairs import DOUBTS, function_of, ruler_of
from dicomnode.studies.roster import from_sheets, name_provisional_sheet
from dicomnode.studies.voxel_sizes import unlike_voxels
from storage import audit, corrections, current, outbox, results, rulers, series
from storage.database import Row
from storage.results import ResultFile, Subject

logger = logging.getLogger(__name__)


def publish(home: Home, row: Row, plan: Plan, analysis: Analysis) -> None:
    """`row` is the series as last seen. If it has changed since, the work stays pending."""
    reports = [outcome.report for outcome in analysis.outcomes]
    files = [_archive(home, outcome) for outcome in analysis.outcomes]
    with home.database.write() as connection:
        if not series.is_unchanged(connection, row) or not _settle_ruler(connection, plan, reports):
            return
        if not _pairs_stand(connection, row, reports):
            return
        # An experiment's first result may have come only while these were being made.
        known = voxel_sizes(connection, row.id, plan.job.voxel_sizes.keys())
        if any(flag not in one.flags for one in reports for flag in unlike_voxels(one, known)):
            return
        subjects = results.subjects_of(connection, row.id)
        if plan.job.chests is None:
            for place in subjects.keys() - {report.place for report in reports}:
                results.withdraw_subject(connection, subjects[place])
        result_ids = [
            _add(
                connection,
                home,
                row,
                subjects.get(one.place),
                one,
                kept,
                analysis.rearranged,
                is_dated=not plan.states_day,
            )
            for one, kept in zip(reports, files, strict=True)
        ]
        series.finish_work(connection, row.id)
        for report in reports:
            name_provisional_sheet(connection, report.identity)
    _log(row, result_ids, reports)


def publish_failure(home: Home, row: Row, reason: str) -> None:
    """Give each chest a failed result: its earlier numbers may be of half a scan."""
    with home.database.read() as connection:
        instances = series.source_instances(connection, row.id)
    for instance in instances:
        reason = reason.replace(instance.sha256, f"instance {instance.sop_instance_uid}")
    try:
        header = read_header(home.archive.path(instances[0].sha256))
        stated, scanned_on = identify(header, naming_of(home, row)), scan_date(header)
    except Exception:  # The header may be what the analysis failed on.
        stated, scanned_on = Identity(mouse_id=row.patient_id or None), None
    with home.database.write() as connection:
        if not series.is_unchanged(connection, row):
            return
        added = from_sheets(connection, stated, scanned_on)
        identity = added.model_copy(update=stated.model_dump(exclude_none=True))
        known = [one for one in results.subjects_of(connection, row.id).values() if one.present]
        result_ids, reports = [], []
        subjects: Sequence[Subject | None] = known or [None]
        for subject in subjects:
            report = Report(
                **dict(identity_of(subject.assignment) if subject else identity),
                status="failed",
                flags=[reason],
                place=subject.place if subject else 1,
                study_uid=row.study_uid,
                series_uid=row.series_uid,
                scan_date=scanned_on,
                slice_count=len(instances),
                lungnode_version=version("lungnode"),
            )
            is_dated = stated.timepoint is None
            result_ids.append(_add(connection, home, row, subject, report, is_dated=is_dated))
            reports.append(report)
        series.finish_work(connection, row.id)
    _log(row, result_ids, reports)


def _archive(home: Home, outcome: Outcome) -> list[ResultFile]:
    def put(path: Path) -> str:
        return home.archive.put(path.read_bytes(), use_reserve=True)

    # The outbox keeps this order, and the SR is both the smallest and the most awaited.
    objects = sorted(outcome.objects, key=lambda one: one.kind != "report")
    return [
        ResultFile("chest", put(outcome.chest_path)),
        ResultFile("overview", put(outcome.folder / "overview.png")),
        *(
            ResultFile(o.kind, put(o.path), o.sop_class_uid, o.sop_instance_uid, o.series_uid)
            for o in objects
        ),
    ]


def _settle_ruler(connection: sa.Connection, plan: Plan, reports: Sequence[Report]) -> bool:
    """Let a first sound result fix its experiment's ruler. Return whether the plan still holds."""
    measured = [(report, ruler) for report in reports if (ruler := ruler_of(report))]
    for report, ruler in measured:
        if report.status == "ok":
            rulers.offer_ruler(connection, report.experiment, rulers.ruler_id(connection, ruler))
    fixed = rulers.experiment_ruler(connection, plan.experiment)
    return fixed == plan.ruler or all(
        ruler == fixed for report, ruler in measured if report.experiment == plan.experiment
    )


def _pairs_stand(connection: sa.Connection, row: Row, reports: Sequence[Report]) -> bool:
    """Tell whether the lung function in each SR is from the other phase as it now stands."""
    others = same_visits(connection, row.id, [report.identity for report in reports])
    return all(
        one.function in (None, function_of(one, others), function_of(one, reports[:index]))
        for index, one in enumerate(reports)
    )


def _add(
    connection: sa.Connection,
    home: Home,
    row: Row,
    subject: Subject | None,
    report: Report,
    files: Sequence[ResultFile] = (),
    rearranged: bool = False,
    *,
    is_dated: bool = False,
) -> int:
    subject_id = subject.id if subject else results.add_subject(connection, row.id, report.place)
    # What was said of another chest in this place does not carry over.
    same_chest = subject if subject and subject.present and not rearranged else None
    if same_chest and (
        same_chest.assignment.author is not None
        or identity_of(same_chest.assignment) == report.identity
    ):
        assignment_id = same_chest.assignment.id
    else:
        identity = identity_columns(dict(report.identity))
        if is_dated and report.timepoint is not None:
            identity["day_source"] = "date"
        assignment_id = results.add_assignment(connection, subject_id, identity)
    if report.correction:
        corrections.update(connection, report.correction.id, subject_id=subject_id)
    ruler, receivers = ruler_of(report), home.settings.receivers
    with_ct = [name for name, one in receivers.items() if one.send == "results+ct"]
    if files and with_ct:
        # First, so that the overlays have something to lie on.
        files = [ResultFile(outbox.SOURCE, series.first_sha256(connection, row.id)), *files]
    result_id = results.add_result(
        connection,
        subject_id=subject_id,
        assignment_id=assignment_id,
        last_instance_id=series.last_instance_id(connection, row.id),
        ruler_id=rulers.ruler_id(connection, ruler) if ruler else None,
        report=report.model_dump(mode="json"),
        files=files,
        destinations=list(receivers),
        source_destinations=with_ct,
    )
    if report.status == "ok" and not (subject and subject.excluded):
        outbox.set_unsent(connection, result_id, "waiting")
    if same_chest and (kept := _standing_acceptance(same_chest, report)):
        with audit.acting(audit.CARRIED_OVER):
            signed = (kept.author, kept.reason)
            current.decide(connection, result_id, "accepted", *signed, pair_doubt=kept.pair_doubt)
    return result_id


def _standing_acceptance(subject: Subject, report: Report) -> Row | None:
    """An acceptance outlasts its result only if the numbers are the same and no doubt is new."""
    decision, earlier = subject.decision, subject.result.report
    if decision is None or subject.excluded or decision.result_id != subject.result.id:
        return None
    regions = report.model_dump(mode="json")["regions"]
    # An earlier release stored fewer measures.
    same_numbers = bool(regions) and all(
        numbers.items() <= regions[name].items() for name, numbers in earlier["regions"].items()
    )
    seen = {*earlier["flags"], DOUBTS.get(decision.pair_doubt)}
    return decision if same_numbers and set(report.flags) <= seen else None


def _log(row: Row, result_ids: Sequence[int], reports: Sequence[Report]) -> None:
    for result_id, report in zip(result_ids, reports, strict=True):
        flags = " ".join(map(without_values, report.flags))
        logger.log(
            logging.INFO if report.status == "ok" else logging.WARNING,
            "Series %d: result %d: %s",
            row.id,
            result_id,
            f"{report.status}. {flags}" if flags else report.status,
        )
