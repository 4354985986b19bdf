"""A small simulated study, sent to a node as a scanner would send it."""

import tempfile
from pathlib import Path

from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.events import EventHandlerType

from dicomnode.errors import NodeError
from dicomnode.formats.write_series import write_series
from dicomnode.network.connections import Connections
from inference.simulation.scans import simulate_scan

EXPERIMENT = "DEMO"
_VOXEL_MM = 0.16
# Mouse, seed and fibrosis by day.
_STUDY = (
    ("saline-1", 9007, {7: 0.0, 21: 0.02}),
    ("saline-2", 9017, {7: 0.02, 21: 0.0}),
    ("bleomycin-1", 9011, {7: 0.25, 21: 0.6}),
    ("bleomycin-2", 9023, {7: 0.35, 21: 0.8}),
)


def send_study(ae_title: str, port: int) -> int:
    """Send the scans to the node on this machine's `port`, and return how many there are."""
    scanner = AE("DEMO-SCANNER")
    scanner.add_requested_context(CTImageStorage, ExplicitVRLittleEndian)
    handlers: list[EventHandlerType] = [(evt.EVT_CONN_OPEN, Connections().on_open)]
    scans = [(mouse, seed, *visit) for mouse, seed, days in _STUDY for visit in days.items()]
    for mouse, seed, day, fibrosis in scans:
        with tempfile.TemporaryDirectory() as folder:
            paths = write_series(
                simulate_scan(seed, fibrosis, voxel_mm=_VOXEL_MM).scan,
                Path(folder),
                PatientID=mouse,
                PatientName=mouse,
                ClinicalTrialProtocolID=EXPERIMENT,
                StudyDescription=f"Day {day}",
                SeriesDescription="P02",
                Manufacturer="lungnode simulator",
            )
            association = scanner.associate(
                "127.0.0.1", port, ae_title=ae_title, evt_handlers=handlers
            )
            try:
                if not all(
                    association.is_established and association.send_c_store(path).get("Status") == 0
                    for path in paths
                ):
                    raise NodeError("The node refused the demo's scan. The log above says why.")
            except BaseException:
                association.abort()
                raise
            association.release()
    return len(scans)
