"""The third step, rendering: one chest's DICOM objects, picture and label files."""

import shutil
import warnings
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from dicomnode.formats.headers import read_header, text
from dicomnode.formats.marks import CONVERTED, is_marked
from dicomnode.formats.nifti import write_labels
from dicomnode.formats.result_folder import new_result_folder, write_report
from dicomnode.formats.stacks import Stack
from dicomnode.objects.encoding import save
from dicomnode.objects.seg_frames import Frames, pack_frames
from dicomnode.objects.segmentation import compartment_seg, lobe_seg, lung_seg
from dicomnode.objects.sources import SourceImages
from dicomnode.objects.structured_report import structured_report
from dicomnode.objects.summary import summary_capture, summary_picture
from dicomnode.report import Correction, Report
from inference.chest import Chest
from inference.volume import Mask, Volume

_SEGS = {"lungs": lung_seg, "compartments": compartment_seg, "lobes": lobe_seg}


@dataclass(frozen=True)
class DicomObject:
    kind: str
    """One of "lungs", "lobes", "compartments", "report" (the SR) or "summary"."""
    path: Path
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str


@dataclass(frozen=True)
class Outcome:
    """What was written for one animal. `folder` also holds result.json and overview.png."""

    report: Report
    folder: Path
    chest_path: Path
    objects: tuple[DicomObject, ...]


@dataclass(frozen=True, eq=False)
class Subject:
    stack: Stack
    scan: Volume
    chest: Chest
    place: int
    animals_in_scan: int
    correction: Correction | None = None
    flags: tuple[str, ...] = ()
    """Reasons to hold that its correction gives."""


def render(
    subject: Subject,
    report: Report,
    compartments: Mask,
    out_dir: Path,
    predecessor: Path | None,
    label_files: bool,
) -> Outcome:
    folder = new_result_folder(out_dir, report, _source_name(subject.stack))
    chest_path = folder / "chest.npz"
    masks = {"lungs": subject.chest.lungs, "compartments": compartments}
    if subject.chest.lobes is not None:
        masks["lobes"] = subject.chest.lobes
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, folder)
        # Packing, compressing and writing release the GIL, so they overlap building the headers.
        with ThreadPoolExecutor(2) as pool, ThreadPoolExecutor(1) as aside:
            writes = [aside.submit(subject.chest.save, chest_path)]
            for name, mask in masks.items() if label_files else ():
                path = folder / f"{name}.nii.gz"
                writes.append(aside.submit(_write_label_file, mask, subject.stack, path))
            objects = _write_objects(subject, report, masks, folder, predecessor, pool)
        for write in writes:
            write.result()
        # Last, so that a folder with a result.json is complete.
        write_report(report, folder)
        undo.pop_all()
    return Outcome(report, folder, chest_path, objects)


def _write_objects(
    subject: Subject,
    report: Report,
    masks: dict[str, Mask],
    folder: Path,
    predecessor: Path | None,
    pool: Executor,
) -> tuple[DicomObject, ...]:
    sources, objects, writes = SourceImages(subject.stack), [], []

    def write(kind: str, dataset: Dataset, frames: Frames | None = None) -> None:
        objects.append(listed := _listed(kind, dataset, folder))
        pixel_bytes = None if frames is None else frames.pixel_bytes
        writes.append(pool.submit(save, dataset, listed.path, pixel_bytes))

    packing = {kind: pool.submit(pack_frames, mask, sources) for kind, mask in masks.items()}
    picture = summary_picture(report, subject.scan, subject.chest, masks["compartments"])
    earlier_sr = None if predecessor is None else read_header(predecessor)
    # Packing must end first: while Numba compiles it, that thread swaps the warning filters too.
    packed = {kind: job.result() for kind, job in packing.items()}
    with warnings.catch_warnings():
        # highdicom expects a family and a given name, which a mouse does not have.
        warnings.filterwarnings("ignore", ".*unlikely to represent the intended person name")
        capture = summary_capture(report, picture, sources.image)
        writes.append(pool.submit(picture.save, folder / "overview.png", compress_level=1))
        segs = {}
        for kind, frames in packed.items():
            segs[kind] = _SEGS[kind](report, frames, sources)
            write(kind, segs[kind], frames)
        outlines = [seg for kind, seg in segs.items() if kind != "compartments"]
        numbers = structured_report(report, {0: sources.image}, outlines, earlier_sr)
        sources.list_as_evidence(numbers)
        write("report", numbers)
        write("summary", capture)
    for one in writes:
        one.result()
    return tuple(objects)


def _write_label_file(mask: Mask, stack: Stack, path: Path) -> None:
    write_labels(stack.in_source_order(mask.on(stack.grid)), path)


def _source_name(stack: Stack) -> str | None:
    """Return the name of the file or stack that a scan was converted from."""
    converted = is_marked(stack.header, CONVERTED)
    return text(stack.header, "SeriesDescription") if converted else None


def _listed(kind: str, dataset: Dataset, folder: Path) -> DicomObject:
    uids = (dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.SeriesInstanceUID)
    return DicomObject(kind, folder / f"{kind}.dcm", *map(str, uids))
