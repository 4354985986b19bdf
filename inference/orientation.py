"""Weighs the header against the anatomy on which side is left, and says what was found."""

import math
from dataclasses import dataclass

import numpy as np

from inference.locate import Located
from inference.networks.runner import Network
from inference.survey import Survey
from inference.tissues import doubt_of_pose
from inference.volume import Array

_PLAIN_HANDEDNESS = 0.35
"""Nearer to zero than this, the anatomy does not tell left from right."""
_SURE_HANDEDNESS = 0.75
_HANDEDNESS_PER_LOG_DOUBT = 3.0
_MIRROR = np.array([-1, 1, 1])


@dataclass(frozen=True, eq=False)
class Sides:
    axes: Array
    """Its columns are the animal's left, back and head."""
    flags: tuple[str, ...] = ()


def choose_sides(survey: Survey, located: Located, coarse: Network, has_handedness: bool) -> Sides:
    handedness = located.handedness
    if abs(handedness) < _SURE_HANDEDNESS:
        # Scars hide the sides from the locator sooner than from the coarse network.
        as_given, mirrored = (
            doubt_of_pose(survey, located, located.axes * signs, coarse) for signs in (1, _MIRROR)
        )
        handedness += _HANDEDNESS_PER_LOG_DOUBT * math.log(mirrored / as_given)
    axes = located.axes * (_MIRROR if handedness < 0 else 1)
    plain = abs(handedness) > _PLAIN_HANDEDNESS
    if has_handedness and plain and handedness < 0:
        reason = "The anatomy is the mirror image of what the header says"
    elif not has_handedness and not plain:
        reason = "The files do not say which side is left and the anatomy hardly shows it"
    else:
        return Sides(located.axes if has_handedness else axes)
    flag = (
        f"{reason}. The sides were taken from the anatomy. Check that the heart's apex and the "
        "smaller lung are on the left, and how the scan was exported."
    )
    return Sides(axes, (flag,))


def orientation_notes(located: Located, has_handedness: bool) -> list[str]:
    if not has_handedness:
        return [
            "The files carry no orientation to rely on. Head, back and left follow the anatomy."
        ]
    _, back, head = np.diag(located.axes)
    turned = [name for name, cosine in (("head", head), ("back", back)) if cosine < 0.5]
    if not turned:
        return []
    return [
        f"The header does not agree with the anatomy on the way to the {' and '.join(turned)}. "
        "The anatomy was followed."
    ]
