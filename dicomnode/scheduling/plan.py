"""Turns a pending series into a job: which files, which ruler, and which reasons to hold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import sqlalchemy as sa
from pydicom import Dataset

from dicomnode.corrections.applying import Outline
from dicomnode.formats.headers import read_header
from dicomnode.home import Home
from dicomnode.listing import identity_of
from dicomnode.model_choice import active_model, check_set_model, kept_model
from dicomnode.origin import scan_date
from dicomnode.profile_choice import HomeProfiles, choose_profile
from dicomnode.report import Correction, Identity, Report
from dicomnode.scheduling.job import Job
from dicomnode.studies import Naming, identify
from dicomnode.studies.pairs import ruler_of
from dicomnode.studies.roster import from_sheets
from dicomnode.studies.species import shows_person
from dicomnode.studies.voxel_sizes import VoxelSizes
from inference.card import ModelFolder
from inference.profile import CalibrationRule, Profile
from storage import corrections, current, results, series
from storage.database import Row
from storage.results import Subject
from storage.rulers import Ruler, experiment_ruler


@dataclass(frozen=True)
class Plan:
    job: Job
    experiment: str | None
    ruler: Ruler | None
    """The experiment's, when the plan was made."""
    states_day: bool
    """If not, a timepoint that no person gave follows from the scan's date."""


def naming_of(home: Home, row: Row, is_human: bool | None = None) -> Naming:
    """`row` is a series."""
    return Naming(home.settings.identity, row.folder or "", is_human=is_human)


def same_visits(
    connection: sa.Connection, series_id: int, identities: Iterable[Identity]
) -> list[Report]:
    """Return what other series have settled of these animals and days."""
    visits = {(one.experiment, one.mouse_id, one.timepoint) for one in identities}
    return [
        Report.model_validate(row.report)
        for experiment, mouse_id, day in visits
        if mouse_id is not None and day is not None
        for row in current.find_current(
            connection, experiment=experiment, mouse_id=mouse_id, timepoint=day
        )
        if row.series_id != series_id and not row.pending and row.decision != "excluded"
    ]


def voxel_sizes(
    connection: sa.Connection, series_id: int, experiments: Iterable[str | None]
) -> VoxelSizes:
    return {one: current.sound_voxels_mm(connection, one, series_id) for one in experiments if one}


class Planner:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._profiles = HomeProfiles(home.path, home.settings)
        # So that a bad setting fails at the start.
        check_set_model(home)
        active_model(home, self._profiles.all[0])

    @property
    def model(self) -> ModelFolder:
        """The likeliest. Looked up each time, since another may be activated while a node runs."""
        return active_model(self._home, self._profiles.all[0])

    def plan(self, connection: sa.Connection, row: Row, unpublished: Sequence[Report] = ()) -> Plan:
        """`row` is the series as `connection` sees it. `unpublished` results will precede it."""
        instances = series.source_instances(connection, row.id)
        paths = [self._home.archive.path(instance.sha256) for instance in instances]
        header = read_header(paths[0])
        # A series may begin or end with a scout view or a dose report.
        middle = read_header(paths[len(paths) // 2]) if paths[1:] else header
        known = results.subjects_of(connection, row.id)
        subjects = {place: subject for place, subject in known.items() if subject.present}
        outlines = {
            one.place: Outline(
                Correction(**{name: getattr(one, name) for name in Correction.model_fields}),
                self._home.archive.path(one.chest_sha256),
                one.source_sha256,
            )
            for one in reversed(corrections.find(connection, ["accepted"], series_id=row.id))
        }
        is_whole = row.pending_step == "segment"
        chests = None if is_whole else self._chests(connection, subjects, outlines)
        identities = {
            place: identity_of(subject.assignment)
            for place, subject in subjects.items()
            if subject.assignment.author is not None or place in (chests or {})
        }
        given, by = self._profiles.given_for(header)
        naming = naming_of(self._home, row, shows_person(middle, given))
        stated = identify(header, naming)
        # A scan stays in the experiment that it joined, whatever sheets have come since.
        joined = next((subject.assignment.experiment for subject in subjects.values()), None)
        known_as = stated.model_copy(update={"experiment": stated.experiment or joined})
        added = from_sheets(connection, known_as, scan_date(header))
        added = added.model_copy(update={"experiment": known_as.experiment or added.experiment})
        naming = replace(naming, from_sheet=added)
        expected = [*identities.values(), identify(header, naming)]
        experiment = expected[0].experiment
        ruler = experiment_ruler(connection, experiment)
        if ruler is not None:
            given, by = Profile.model_validate(ruler.profile), f"its experiment, {experiment!r},"
        chosen = choose_profile(middle, given, by)
        naming = replace(naming, is_human=chosen.is_human)
        profile, model, ruler_flags = self._tools(header, chosen, ruler)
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
            naming=naming,
            others=[*same_visits(connection, row.id, expected), *unpublished],
            voxel_sizes=voxel_sizes(connection, row.id, {one.experiment for one in expected}),
            excluded=any(subject.excluded for subject in subjects.values()),
            predecessors={
                place: self._home.archive.path(sha256)
                for place, subject in known.items()
                if (sha256 := results.predecessor_sha256(connection, subject.id))
            },
            chests=chests,
            outlines=outlines,
            trusts_handedness=self._profiles.trusts_handedness(header, profile),
        )
        return Plan(job, experiment, ruler, stated.timepoint is not None)

    def _tools(
        self, header: Dataset, profile: Profile, ruler: Ruler | None
    ) -> tuple[Profile, ModelFolder, list[str]]:
        # A ruler's profile has no phantom line, but the set one that it came from may.
        alike = (one for one in self._profiles.all if ruler and one.name == profile.name)
        own = next(alike, profile)
        rule = self._profiles.calibration_for(header, profile) or own.calibration
        if ruler is None:
            return profile.calibrated(rule), active_model(self._home, profile), []
        flags = []
        if ruler.calibration_method != "phantom":
            rule = CalibrationRule.model_validate({"method": ruler.calibration_method})
        elif rule.method != "phantom":
            flags.append(
                "The experiment is calibrated by phantom, but the settings have no phantom line "
                "for this scanner. Add one under [[scanners]], and run this scan again."
            )
        return profile.calibrated(rule), kept_model(self._home, ruler.model_sha256), flags

    def _chests(
        self,
        connection: sa.Connection,
        subjects: Mapping[int, Subject],
        outlines: Mapping[int, Outline],
    ) -> dict[int, Path] | None:
        """Return the reassigned and corrected chests, or None if one must be segmented again."""
        chests = {}
        for place, subject in subjects.items():
            report, outline = Report.model_validate(subject.result.report), outlines.get(place)
            is_reassigned = subject.assignment.id != subject.result.assignment_id
            if is_reassigned or report.correction != (outline.correction if outline else None):
                fits = outline is not None and outline.source_sha256 == report.source_sha256
                ruler = experiment_ruler(connection, subject.assignment.experiment)
                sha256 = results.file_sha256(connection, subject.result.id, "chest")
                # A hold may be for the old experiment's calibration, which a chest remembers.
                moved = report.experiment != subject.assignment.experiment
                if (
                    sha256 is None
                    or ruler not in (None, ruler_of(report))
                    or (moved and report.status != "ok")
                    or (report.correction and not fits)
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
            "Check whose scan this is."
        )
    return flags
