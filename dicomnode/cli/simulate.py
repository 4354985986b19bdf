"""`lungnode simulate`: a scan whose lungs are known exactly."""

from pathlib import Path
from typing import Annotated

import typer


def simulate(
    out: Annotated[Path, typer.Option(file_okay=False, help="Gets dicom/ and lungs.nii.gz.")],
    seed: Annotated[int, typer.Option(min=0, help="Chooses the mouse.")] = 0,
    fibrosis: Annotated[float, typer.Option(min=0, max=1, help="0 is healthy, 1 severe.")] = 0.0,
) -> None:
    """Write a simulated Quantum GX-like mouse scan (512³, 50 µm, raw grey) and its labels."""
    from dicomnode.formats.nifti import write_labels
    from dicomnode.formats.write_series import write_series
    from inference.simulation.scans import simulate_scan

    dicom, labels = out / "dicom", out / "lungs.nii.gz"
    if dicom.exists() or labels.exists():
        raise typer.BadParameter(f"{out} already holds a scan or labels.", param_hint="--out")
    if not 0 <= fibrosis <= 1:  # Typer's bounds let "nan" pass.
        raise typer.BadParameter(f"{fibrosis} is not from 0 to 1.", param_hint="--fibrosis")
    simulated = simulate_scan(seed, fibrosis)
    try:
        write_series(
            simulated.scan,
            dicom,
            PatientID=f"SIM{seed}",
            PatientName=f"SIM{seed}^",
            StudyDescription="Day 14",
            SeriesDescription="P02",
            Manufacturer="lungnode",
            ManufacturerModelName="simulator",
            ImageComments=f"Simulated with seed {seed} and fibrosis {fibrosis:g}",
        )
        write_labels(simulated.lungs, labels)
    except OSError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error
    typer.echo(f"Wrote the scan to {dicom} and its labels to {labels}")
