"""Numbers that point to a fault. The limits are wide, so that disease alone holds nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from inference.profile import Profile
from inference.results import LOBES, Histogram, Region

# The middle lobe is the smallest, and the one that collapses most often.
_LEAST_LOBE_PERCENT = dict.fromkeys(LOBES, 3.0) | {"right_middle": 1.0}
_AIRLESS_PERCENT = 70.0
"""Such a lobe can't be told from what fills the place of a missing one."""
_PURE_AIR_HU, _AIRY_LUNG_HU = -860.0, -720.0
_MOST_FREE_AIR_PERCENT = 3.0


def implausible(regions: Mapping[str, Region], profile: Profile) -> tuple[str, ...]:
    """Return the reasons to hold."""
    both, plausible, flags = regions["both"], profile.plausible, []
    low, high = plausible.organ_mm3
    if not low <= both.organ_mm3 <= high:
        unit, mm3 = profile.volume_unit
        flags.append(
            f"The lungs' volume, {both.organ_mm3 / mm3:.0f} {unit}, is outside the plausible "
            f"{low / mm3:g} to {high / mm3:g} {unit}. Check the outline, the voxel size and the "
            "species."
        )
    low, high = plausible.left_percent
    left_percent = 100 * regions["left"].organ_mm3 / both.organ_mm3
    missing = [side for side in ("right", "left") if not regions[side].organ_mm3]
    if profile.is_human and missing:
        flags.append(
            f"The {missing[0]} lung is missing. Check whether it was removed, has collapsed or "
            "was overlooked."
        )
    elif not low <= left_percent <= high:
        flags.append(
            f"The left lung has {left_percent:.0f} % of the volume, outside the plausible "
            f"{low:g} to {high:g} %. Check both outlines and that the sides are not swapped."
        )
    flags += _missing_lobes(regions)
    if both.histogram and not profile.is_human:
        flags += _free_air(both.histogram)
    if (both.dropped_percent or 0) > plausible.dropped_percent:
        advice = (
            "Look for metal, and for lung outside the field of view."
            if profile.is_human
            else "Check the calibration, and look for contrast agent, metal or heavy noise."
        )
        flags.append(
            f"{both.dropped_percent:.0f} % of the lung lies outside the HU range and was dropped. "
            + advice
        )
    return tuple(flags)


def _free_air(histogram: Histogram) -> Iterator[str]:
    """Emphysema and a deep breath shade into the rest of the lung, but free air stands apart."""
    edges_hu = histogram.start_hu + histogram.bin_hu * np.arange(len(histogram.voxels))
    bands = np.digitize(edges_hu, (_PURE_AIR_HU, _AIRY_LUNG_HU))
    air, between, rest = np.bincount(bands, histogram.voxels, minlength=3)
    if between < min(air, rest):
        percent = 100 * air / (air + between + rest)
        if percent > _MOST_FREE_AIR_PERCENT:
            yield (
                f"{percent:.0f} % of the outline holds pure air, unlike the lung around it. Look "
                "for a pneumothorax or gas in the stomach or gullet, which are not lung, and "
                "correct the outline. A bulla is lung."
            )


def _missing_lobes(regions: Mapping[str, Region]) -> Iterator[str]:
    for name, least_percent in _LEAST_LOBE_PERCENT.items():
        if name in regions and regions[name.partition("_")[0]].organ_mm3:
            percent = 100 * regions[name].organ_mm3 / regions["both"].organ_mm3
            if percent < least_percent:
                state = f"has only {percent:.1f} % of the volume" if percent else "is missing"
            elif (regions[name].compartments["non"].percent or 0) > _AIRLESS_PERCENT:
                state = "holds almost no air"
            else:
                continue
            yield (
                f"The {name.replace('_', ' ')} lobe {state}. Check the fissures, and whether "
                "it was removed or has collapsed."
            )
