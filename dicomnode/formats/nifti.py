"""Label files on the source's grid and in its coordinates."""

from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Image

from inference.volume import Volume

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def write_labels(labels: Volume, path: Path) -> None:
    """Write with nibabel, since ITK would straighten a sheared grid and so move the labels."""
    affine = np.eye(4)
    # NIfTI lists the column first, and NumPy the slice.
    affine[:3] = np.column_stack([labels.grid.steps_mm[:, ::-1], labels.grid.origin_mm])
    image = Nifti1Image(labels.voxels.T, None)
    image.set_sform(_LPS_TO_RAS @ affine, "scanner")
    image.set_qform(_LPS_TO_RAS @ affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)
