"""Airways and vessels, grown from the hila to random places in each lung."""

import numpy as np

from inference.compiled import compiled
from inference.simulation.shapes import BRONCHUS, FOCUS, VESSEL, Shapes
from inference.simulation.viscera import Hila
from inference.volume import Array

_STEP_MM = 1.3


def add_trees(
    shapes: Shapes, hila: Hila, right: Array, left: Array, rng: np.random.Generator
) -> None:
    """`right` and `left` are points scattered through each lung."""
    calibre, vessel_mm = rng.uniform(0.5, 1.1), rng.uniform(0.38, 0.82)
    for points, hilum, share in ((right, hila.right, 1.0), (left, hila.left, 0.82)):
        if len(points) < 20:
            continue
        tips = round(rng.uniform(70, 150) * share**3)
        starts, ends, widths = _grow(hilum, _tips(points, hilum, tips, rng))
        radii_mm = hila.bronchus_mm * share * calibre * widths**1.15
        shapes.add(BRONCHUS, starts, ends, radii_mm, radii_mm * 0.92)
        trunks = widths > 0.5
        shapes.add(FOCUS, starts[trunks], ends[trunks], 0.0, 0.0)
        # Each artery runs beside its airway.
        beside = rng.normal((np.sign(hilum[0]) * 0.7, 0.6, 0.4), 0.25)
        offsets = np.outer(radii_mm + vessel_mm * widths * 0.8, beside / np.linalg.norm(beside))
        radii_mm = vessel_mm * share * widths * 0.85
        shapes.add(VESSEL, starts + offsets, ends + offsets, radii_mm, radii_mm * 0.92)
        starts, ends, widths = _grow(hila.atrium, _tips(points, hila.atrium, tips, rng))
        radii_mm = vessel_mm * share * widths
        shapes.add(VESSEL, starts, ends, radii_mm, radii_mm * 0.92)


def _tips(points: Array, root: Array, count: int, rng: np.random.Generator) -> Array:
    """The farthest tip comes first: a mouse's airways branch off one long stem."""
    tips = rng.choice(points, count)
    tips[0] = tips[np.linalg.norm(tips - root, axis=1).argmax()]
    return np.asarray(tips)


@compiled
def _grow(root: Array, tips: Array) -> tuple[Array, Array, Array]:
    """Return each segment's start and end, and its width as a share of the root's."""
    room = 1 + 20 * len(tips)
    nodes, parents, path_mm = np.zeros((room, 3)), np.zeros(room, np.int64), np.zeros(room)
    served = np.zeros(room)
    for axis in range(3):
        nodes[0, axis] = root[axis]
    count = 1
    for tip in tips:
        node, least, gap_mm = 0, np.inf, 0.0
        for candidate in range(count):
            squared = 0.0
            for axis in range(3):
                squared += (nodes[candidate, axis] - tip[axis]) ** 2
            # Charging for the path from the root makes branches leave at an acute angle.
            cost = np.sqrt(squared) + 0.5 * path_mm[candidate]
            if cost < least:
                node, least, gap_mm = candidate, cost, np.sqrt(squared)
        steps = min(int(gap_mm / _STEP_MM) + 1, 20)
        for step in range(steps):
            for axis in range(3):
                remaining = tip[axis] - nodes[node, axis]
                nodes[count, axis] = nodes[node, axis] + remaining / (steps - step)
            parents[count], path_mm[count] = node, path_mm[node] + gap_mm / steps
            node, count = count, count + 1
        served[node] = 1
    starts, widths = np.empty((count - 1, 3)), np.empty(count - 1)
    for node in range(count - 1, 0, -1):
        served[parents[node]] += served[node]
        widths[node - 1] = (served[node] / len(tips)) ** 0.37
        for axis in range(3):
            starts[node - 1, axis] = nodes[parents[node], axis]
    return starts, nodes[1:count], widths
