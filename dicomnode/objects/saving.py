"""Saves datasets as pydicom would, but encodes what SEG frames have in common only once."""

from collections.abc import Mapping
from pathlib import Path

from pydicom import Dataset
from pydicom.charset import convert_encodings, default_encoding
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_sequence
from pydicom.tag import BaseTag, Tag

_OF_THE_SLICE = (Tag("DerivationImageSequence"), Tag("PlanePositionSequence"))


def save_all(datasets: Mapping[Path, Dataset]) -> None:
    """Save objects in Explicit VR Little Endian. All SEGs must lie on the same source images."""
    encoded: dict[tuple[str, BaseTag], RawDataElement] = {}
    for path, dataset in datasets.items():
        for frame in dataset.get("PerFrameFunctionalGroupsSequence", ()):
            source = frame.DerivationImageSequence[0].SourceImageSequence[0]
            for tag in _OF_THE_SLICE:
                if (key := (source.ReferencedSOPInstanceUID, tag)) not in encoded:
                    encoded[key] = _encoded(frame[tag])
                frame[tag] = encoded[key]
            # pydicom passes raw elements through only where it believes the encoding unchanged.
            frame.set_original_encoding(False, True, default_encoding)
        # Then it also leaves this choice to us. No object has more than 8 bits to a sample.
        if "PixelData" in dataset:
            dataset["PixelData"].VR = "OB"
        dataset.set_original_encoding(False, True, convert_encodings(dataset.SpecificCharacterSet))
        dataset.save_as(path, enforce_file_format=True)


def _encoded(sequence: DataElement) -> RawDataElement:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    write_sequence(buffer, sequence, [default_encoding])
    value = buffer.getvalue()
    return RawDataElement(sequence.tag, "SQ", len(value), value, 0, False, True)
