"""Turns a pending series into a job: which files, which ruler, and which reasons to hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword

from dicomnode.errors import NodeError
from dicomnode.formats.headers import read_header, text
from dicomnode.home import Home
from dicomnode.listing import identity_of
from dicomnode.report import Report
from dicomnode.scheduling.job import Job
from dicomnode.studies import identify
from inference.card import SHIPPED_MODELS, ModelFolder, open_model
from inference.profile import CalibrationRule, Profile, load_profile
from storage import results, series
from storage.database import Row
from storage.results import Subject
from storage.rulers import Ruler, experiment_ruler


@dataclass(frozen=True)
class Plan:
    job: Job
    experiment: str | None
    ruler: Ruler | None
    """The experiment's, when the plan was made."""


def ruler_of(report: Report) -> Ruler | None:
    """Return what a result was measured with, or None if it has no numbers."""
    if not (report.regions and report.model and report.profile and report.calibration):
        return None
    profile = report.profile.model_dump(mode="json", exclude={"calibration"})
    return Ruler(report.model.sha256, profile, report.calibration.method, report.lungnode_version)


class Planner:
    def __init__(self, home: Home) -> None:
        self._home = home
        settings = home.settings
        for keyword in (keyword for scanner in settings.scanners for keyword in scanner.match):
            if tag_for_keyword(keyword) is None:
                raise NodeError(f"A setting is wrong. scanners: {keyword!r} is no DICOM keyword.")
        self._profile = load_profile(settings.profile)
        # A relative path in lungnode.toml must mean the same wherever a command is run.
        folder = home.path / (settings.model or SHIPPED_MODELS / self._profile.model)
        self.model = home.keep_model(open_model(folder))

    def plan(self, connection: sa.Connection, row: Row) -> Plan:
        """`row` is the series as `connection` sees it."""
        instances = series.source_instances(connection, row.id)
        paths = [self._home.archive.path(instance.sha256) for instance in instances]
        header = read_header(paths[0])
        known = results.subjects_of(connection, row.id)
        subjects = {place: subject for place, subject in known.items() if subject.present}
        identities = {
            place: identity_of(subject.assignment)
            for place, subject in subjects.items()
            if subject.assignment.author is not None
        }
        experiment = next(iter(identities.values()), identify(header)).experiment
        ruler = experiment_ruler(connection, experiment)
        profile, model, ruler_flags = self._tools(header, ruler)
        earlier = {
            place: results.last_measured_report(connection, subject.id)
            for place, subject in subjects.items()
        }
        job = Job(
            paths=paths,
            profile=profile,
            model=model,
            flags=[*_doubts(connection, row, instances), *ruler_flags],
            earlier={
                place: Report.model_validate(report) if report else None
                for place, report in earlier.items()
            },
            identities=identities,
            excluded=any(subject.excluded for subject in subjects.values()),
            predecessors={
                place: self._home.archive.path(sha256)
                for place, subject in known.items()
                if (sha256 := results.predecessor_sha256(connection, subject.id))
            },
            chests=None if row.pending_step == "segment" else self._chests(connection, subjects),
        )
        return Plan(job, experiment, ruler)

    def _tools(
        self, header: Dataset, ruler: Ruler | None
    ) -> tuple[Profile, ModelFolder, list[str]]:
        rules = [
            scanner.calibration
            for scanner in self._home.settings.scanners
            if all(text(header, keyword) == value for keyword, value in scanner.match.items())
        ]
        rule = rules[0] if rules else self._profile.calibration
        if ruler is None:
            return self._profile.model_copy(update={"calibration": rule}), self.model, []
        flags = []
        if ruler.calibration_method != "phantom":
            rule = CalibrationRule.model_validate({"method": ruler.calibration_method})
        elif rule.method != "phantom":
            flags.append(
                "The experiment is calibrated by phantom, but the settings have no phantom line "
                "for this scanner. Add one under [[scanners]], and run this scan again."
            )
        profile = Profile.model_validate(ruler.profile | {"calibration": rule})
        return profile, self._home.kept_model(ruler.model_sha256), flags

    def _chests(
        self, connection: sa.Connection, subjects: Mapping[int, Subject]
    ) -> dict[int, Path] | None:
        """Return the reassigned chests, or None if one of them has to be segmented again."""
        chests = {}
        for place, subject in subjects.items():
            if subject.assignment.id != subject.result.assignment_id:
                report = Report.model_validate(subject.result.report)
                ruler = experiment_ruler(connection, subject.assignment.experiment)
                sha256 = results.file_sha256(connection, subject.result.id, "chest")
                # A hold may be for the old experiment's calibration, which a chest remembers.
                moved = report.experiment != subject.assignment.experiment
                if (
                    sha256 is None
                    or ruler not in (None, ruler_of(report))
                    or (moved and report.status != "ok")
                ):
                    return None
                chests[place] = self._home.archive.path(sha256)
        return chests


def _doubts(connection: sa.Connection, row: Row, instances: Sequence[Row]) -> list[str]:
    """Return the reasons to hold that only the way of arrival shows."""
    flags = []
    if row.transfer == "broken":
        flags.append(
            "The last transfer of this series broke off, so slices may be missing. "
            "Send it again, or accept the result if it is whole."
        )
    if changed := sum(instance.arrival == "changed" for instance in instances):
        flags.append(
            f"{changed} of {len(instances)} slices came again under the same UID with other "
            "pixels or geometry. The newest were measured; all are kept."
        )
    if row.study_uid and (others := series.other_patient_ids(connection, row)):
        flags.append(
            f"This study also came under PatientID {', '.join(map(repr, others))}. "
            "Check which animal this scan shows."
        )
    return flags
