"""The two SEGs: binary, uncompressed and without empty frames, which is what viewers accept."""

from collections.abc import Mapping

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code

from dicomnode.objects.sources import shortened
from dicomnode.objects.uids import new_uid
from dicomnode.objects.vocabulary import (
    COMPARTMENT_STYLES,
    LUNG,
    REGION_STYLES,
    SIDES,
    Style,
    new_series,
    private_code,
)
from dicomnode.report import Report
from inference.results import COMPARTMENTS, LEFT, RIGHT
from inference.volume import Mask

_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_TISSUE = Code("85756007", "SCT", "Tissue")
_NETWORKS = Code("123110", "DCM", "Artificial Intelligence")
_THRESHOLDS = Code("123105", "DCM", "Histogram Analysis")


def lung_seg(report: Report, lungs: Mask, sources: Mapping[int, Dataset]) -> Dataset:
    segments = []
    for number, side in ((RIGHT, "right"), (LEFT, "left")):
        segment = _segment(report, number, REGION_STYLES[side], _ANATOMY, LUNG, _NETWORKS)
        modifier = hd.sr.CodedConcept.from_code(SIDES[side])
        lung = segment.SegmentedPropertyTypeCodeSequence[0]
        lung.SegmentedPropertyTypeModifierCodeSequence = [modifier]
        segments.append(segment)
    return _seg(report, lungs, sources, segments, "Lungs", 1)


def compartment_seg(report: Report, compartments: Mask, sources: Mapping[int, Dataset]) -> Dataset:
    segments = []
    for number, name in enumerate(COMPARTMENTS, 1):
        style = COMPARTMENT_STYLES[name]
        kind = private_code(name, f"{style.name} lung")
        segments.append(_segment(report, number, style, _TISSUE, kind, _THRESHOLDS))
    return _seg(report, compartments, sources, segments, "Aeration", 2)


def _segment(
    report: Report, number: int, style: Style, category: Code, kind: Code, family: Code
) -> hd.seg.SegmentDescription:
    assert report.model is not None
    algorithm = hd.AlgorithmIdentificationSequence(
        name=shortened(f"lungnode {report.model.name}", 64),
        family=family,
        version=shortened(f"{report.model.version} ({report.model.sha256[:12]})", 64),
    )
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=style.name,
        segmented_property_category=category,
        segmented_property_type=kind,
        algorithm_type=hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=algorithm,
        tracking_id=style.name,
        tracking_uid=new_uid(),
        display_color=hd.color.CIELabColor.from_rgb(*style.colour),
    )


def _seg(
    report: Report,
    mask: Mask,
    sources: Mapping[int, Dataset],
    segments: list[hd.seg.SegmentDescription],
    title: str,
    number: int,
) -> Dataset:
    slices, *in_plane = mask.box
    indices = [index for index in range(slices.start, slices.stop) if index in sources]
    first = sources[indices[0]]
    planes = np.zeros((len(indices), first.Rows, first.Columns), np.uint8)
    for plane, index in zip(planes, indices, strict=True):
        plane[tuple(in_plane)] = mask.labels[index - slices.start]
    return hd.seg.Segmentation(
        source_images=[sources[index] for index in indices],
        pixel_array=planes,
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=segments,
        content_label=title.upper(),
        content_description=title,
        content_creator_name="lungnode^",
        **new_series(report, title, number),
    )
