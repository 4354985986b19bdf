"""Small operations on masks. Shifting slices is several times faster than SciPy's filters."""

import numpy as np
from scipy import ndimage

from inference.volume import Array, Box


def grown(mask: Array, steps: int = 1) -> Array:
    """Add every voxel that touches the mask, by a face, an edge or a corner, `steps` times."""
    for axis in list(range(mask.ndim)) * steps:
        before = np.moveaxis(mask, axis, 0)
        mask = mask.copy()
        after = np.moveaxis(mask, axis, 0)
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
    return mask


def shrunk(mask: Array, steps: int = 1) -> Array:
    return ~grown(~mask, steps)


def bounding_box(mask: Array) -> Box:
    """The mask must not be empty."""
    planes = np.asarray(mask.any(axis=0))
    spans = map(np.flatnonzero, (mask.any(axis=(1, 2)), planes.any(axis=1), planes.any(axis=0)))
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)


def pieces(mask: Array) -> tuple[Array, Array]:
    """Return the connected pieces' labels, and each label's voxel count (0 for the background)."""
    labels, count = ndimage.label(mask)
    return labels, np.bincount(labels[mask], minlength=count + 1)


def piece_nearest(mask: Array, index: Array, least_voxels: float) -> Array:
    """Return the piece of some size whose centre is nearest to an index; empty if none is."""
    labels, sizes = pieces(mask)
    large = np.flatnonzero(sizes >= max(least_voxels, 1))
    if not len(large):
        return np.zeros_like(mask)
    distances = [np.linalg.norm(np.argwhere(labels == n).mean(axis=0) - index) for n in large]
    return np.asarray(labels == large[np.argmin(distances)])
