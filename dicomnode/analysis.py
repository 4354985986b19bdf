"""The three steps, segment, measure and render, from files to files.

Arguments and results can be pickled, and importing this module does not load TensorFlow.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from dicomnode.acquisition import Acquisition
from dicomnode.corrections.applying import Outline, corrected, note_on
from dicomnode.formats.placing import gap_remarks
from dicomnode.formats.stacks import Sources, Stack, read_stacks
from dicomnode.formats.voxels import read_voxels
from dicomnode.origin import origin_of, stamp_of
from dicomnode.privacy import redactor
from dicomnode.rendering import Outcome, Subject, render
from dicomnode.report import Identity, ModelStamp, Report
from dicomnode.studies import Naming, identify, identity_doubts
from dicomnode.studies.pairs import paired
from dicomnode.studies.voxel_sizes import VoxelSizes, unlike_voxels
from inference.card import ModelFolder
from inference.chest import Chest
from inference.measure import measure
from inference.profile import Profile
from inference.results import AnalysisError
from inference.volume import Mask


def analyze_series(
    paths: Sources,
    profile: Profile,
    model: ModelFolder,
    out_dir: Path,
    *,
    identities: Mapping[int, Identity] | None = None,
    predecessors: Mapping[int, Path] | None = None,
    flags: Sequence[str] = (),
    label_files: bool = False,
    naming: Naming | None = None,
    others: Sequence[Report] = (),
    voxel_sizes: VoxelSizes | None = None,
    outlines: Mapping[int, Outline] | None = None,
    trusts_handedness: bool = True,
) -> list[Outcome]:
    """Segment, measure and render one series into a new sub-folder of `out_dir` per animal.

    `identities` (which replace the header's) and `predecessors` (SR files) are keyed by place.
    `flags` are the caller's own reasons to hold. `label_files` adds the NIfTI files.
    `others` are results among which a chest's other phase may be.
    `voxel_sizes` are those that its experiment already has.
    `outlines` are the accepted corrections, which take the place of the networks' masks.
    Without `trusts_handedness`, the anatomy alone tells left from right.
    Raises AnalysisError if the series can't be analysed, and then leaves no result behind.
    """
    # The node imports this module for its types, and need not wait for the pipeline's libraries.
    from inference.pipeline import segment

    stacks, stamp = read_stacks(paths), stamp_of(model)
    naming = replace(naming or Naming(), is_human=profile.is_human)
    outcomes: list[Outcome] = []
    with ExitStack() as undo:
        for stack in stacks:
            scan = read_voxels(stack.grid, stack.slices)
            chests = segment(scan, profile, model, trusts_handedness and stack.has_handedness)
            for place, chest in enumerate(chests, len(outcomes) + 1):
                subject = corrected(Subject(stack, scan, chest, place, len(chests)), outlines or {})
                identity = (identities or {}).get(place) or _identity(subject, stacks, naming)
                so_far = [*others, *(one.report for one in outcomes)]
                report, compartments = _measure(
                    subject, identity, naming, profile, stamp, flags, so_far, voxel_sizes or {}
                )
                predecessor = (predecessors or {}).get(place)
                outcomes.append(
                    render(subject, report, compartments, out_dir, predecessor, label_files)
                )
                undo.callback(shutil.rmtree, outcomes[-1].folder)
        undo.pop_all()
    return outcomes


def analyze_chest(
    paths: Sequence[Path],
    chest_path: Path,
    earlier: Report,
    out_dir: Path,
    *,
    identity: Identity,
    predecessor: Path | None = None,
    flags: Sequence[str] = (),
    label_files: bool = False,
    naming: Naming | None = None,
    others: Sequence[Report] = (),
    voxel_sizes: VoxelSizes | None = None,
    outlines: Mapping[int, Outline] | None = None,
) -> Outcome:
    """Measure and render a saved or corrected chest, with the profile and place of `earlier`.

    The caller's own `flags` are not carried over from `earlier`: pass those that still stand.
    """
    stack = measured_stack(paths, earlier)
    assert earlier.profile is not None
    assert earlier.model is not None
    naming = replace(naming or Naming(), is_human=earlier.is_human)
    scan = read_voxels(stack.grid, stack.slices)
    subject = Subject(stack, scan, Chest.load(chest_path), earlier.place, earlier.animals_in_scan)
    subject = corrected(subject, outlines or {})
    report, compartments = _measure(
        subject, identity, naming, earlier.profile, earlier.model, flags, others, voxel_sizes or {}
    )
    return render(subject, report, compartments, out_dir, predecessor, label_files)


def measured_stack(paths: Sequence[Path], report: Report) -> Stack:
    """Return the scan that gave a report its numbers."""
    stack = next((s for s in read_stacks(paths) if s.sha256 == report.source_sha256), None)
    if stack is None:
        raise AnalysisError(
            "The saved lung mask was not made from these slices. Analyse the series again."
        )
    return stack


def _identity(subject: Subject, stacks: list[Stack], naming: Naming | None) -> Identity:
    """Return the header's identity, less what it can't mean for each of several subjects."""
    identity = identify(subject.stack.header, naming)
    if subject.animals_in_scan > 1:
        identity = identity.model_copy(update={"mouse_id": None})
    if sum(identify(stack.header, naming).phase == identity.phase for stack in stacks) > 1:
        identity = identity.model_copy(update={"phase": None})
    return identity


def _measure(
    subject: Subject,
    identity: Identity,
    naming: Naming | None,
    profile: Profile,
    model: ModelStamp,
    flags: Sequence[str],
    others: Sequence[Report],
    voxel_sizes: VoxelSizes,
) -> tuple[Report, Mask]:
    stack, lungs, findings = subject.stack, subject.chest.lungs, subject.chest.findings
    measurement = measure(subject.scan, subject.chest, profile)
    with_lung = lungs.start[0] + np.flatnonzero(lungs.labels.any(axis=(1, 2)))
    lung_slices = range(with_lung[0], with_lung[-1] + 1)
    gap_flags, gap_notes = gap_remarks(stack.grid, stack.slices, lung_slices)
    acquisition = Acquisition.of(stack) if profile.is_human else Acquisition()
    # What is said of the files may quote their names and descriptions.
    redact = redactor(stack.header) if profile.is_human else str
    all_flags = [*flags, *map(redact, stack.flags), *gap_flags, *findings.flags]
    all_flags += [*acquisition.flags, *measurement.flags, *subject.flags]
    report = Report(
        **{name: getattr(identity, name) for name in Identity.model_fields},
        **origin_of(stack.header),
        status="review" if all_flags else "ok",
        flags=all_flags,
        notes=[
            *([note_on(subject.correction, profile)] if subject.correction else []),
            *_identity_notes(subject, identity, naming),
            *map(redact, stack.notes),
            *acquisition.notes,
            *gap_notes,
            *findings.notes,
        ],
        calibration=findings.calibration,
        regions=measurement.regions,
        uncertain_percent=None if subject.correction else findings.uncertain_percent,
        correction=subject.correction,
        place=subject.place,
        animals_in_scan=subject.animals_in_scan,
        centre_mm=findings.centre_mm,
        part=stack.part and redact(stack.part),
        kernel=acquisition.kernel,
        slice_thickness_mm=acquisition.slice_thickness_mm,
        source_sha256=stack.sha256,
        slice_count=len(stack.slices),
        voxel_mm=stack.grid.spacing_mm.round(9).tolist(),
        model=model,
        profile=profile,
    )
    report = report.flagged(unlike_voxels(report, voxel_sizes))
    return paired(report, others), measurement.compartments


def _identity_notes(subject: Subject, identity: Identity, naming: Naming | None) -> list[str]:
    doubts = identity_doubts(subject.stack.header, naming)
    if subject.animals_in_scan > 1:
        doubts["mouse_id"] = (
            f"The scan holds {subject.animals_in_scan} animals, so none takes the header's ID. "
            f"This one is known as place {subject.place} until it is assigned."
        )
    if subject.stack.part:
        doubts["phase"] = "The phase is unknown: the header does not say which scan has which."
    return [note for field, note in doubts.items() if getattr(identity, field) is None]
