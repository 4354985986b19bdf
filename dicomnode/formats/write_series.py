"""Writes a volume as a CT series, as a scanner's workstation would export it."""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from inference.volume import Array, Grid, Volume

_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "ReferringPhysicianName", "Manufacturer", "PatientPosition", "PositionReferenceIndicator",
    "KVP", "AcquisitionNumber",
)  # fmt: skip


def write_series(scan: Volume, folder: Path, **attributes: Any) -> list[Path]:
    """Write one file per slice of 16-bit voxels, and return their paths in order.

    `attributes` are DICOM keywords, such as `PatientID="M01"`, and replace the defaults.
    """
    now = datetime.now().astimezone()
    shared = dict.fromkeys(_EMPTY, "") | {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": CTImageStorage,
        "StudyInstanceUID": generate_uid(None),
        "SeriesInstanceUID": generate_uid(None),
        "FrameOfReferenceUID": generate_uid(None),
        "StudyDate": f"{now:%Y%m%d}",
        "StudyTime": f"{now:%H%M%S}",
        "Modality": "CT",
        "BodyPartExamined": "CHEST",
        "SeriesNumber": 1,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        **plane_attributes(scan.grid),
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, pixels in enumerate(scan.voxels):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        for keyword, value in (shared | attributes).items():
            setattr(image, keyword, value)
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = decimals(scan.grid.position_mm([index, 0, 0]))
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=True)
        paths.append(folder / f"{index + 1:04}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths


def plane_attributes(grid: Grid) -> dict[str, Any]:
    """Return the geometry that a grid's slices share, by DICOM keyword."""
    spacing_mm = grid.spacing_mm
    directions = grid.steps_mm / spacing_mm
    normal = np.cross(directions[:, 2], directions[:, 1])
    return {
        "ImageOrientationPatient": decimals(np.r_[directions[:, 2], directions[:, 1]]),
        "PixelSpacing": decimals(spacing_mm[1:]),
        "SliceThickness": decimals(np.abs([grid.steps_mm[:, 0] @ normal]))[0],
    }


def decimals(values: Array) -> list[str]:
    return [format_number_as_ds(round(value, 10) + 0.0) for value in values.tolist()]
