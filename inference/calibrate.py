"""Chooses the line from grey to HU. The choice rests on the imaging, never on the lungs."""

from collections.abc import Iterator
from dataclasses import dataclass

from inference.anchors import Anchors
from inference.labels import AIR_HU, HEART_HU, MUSCLE_HU
from inference.profile import CalibrationRule
from inference.results import AnalysisError, Calibration, CalibrationMethod

# In order of preference. The paper's plain airway mean is too bright, so it is never chosen.
_ANCHORS_OF: dict[CalibrationMethod, tuple[str, str]] = {
    "airway-heart": ("airway_core", "heart"),
    "air-heart": ("air", "heart"),
    "airway-muscle": ("airway_core", "muscle"),
    "air-muscle": ("air", "muscle"),
    "airway-mean-heart": ("airway_mean", "heart"),
}
_TISSUE_HU = {"heart": HEART_HU, "muscle": MUSCLE_HU}

# A method is chosen with room to spare, so that the next scan of its experiment can use it too.
_CHOSEN_WALL_HU, _USABLE_WALL_HU = 20.0, 40.0
_CHOSEN_VOXEL_MM, _USABLE_VOXEL_MM = 0.075, 0.13
_POSSIBLE_CONTRAST_HU, _CONTRAST_HU = 50.0, 100.0
_ANCHORS_APART_HU = 150.0


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    flags: tuple[str, ...]
    notes: tuple[str, ...]


def calibrate(anchors: Anchors, voxel_mm: float, rule: CalibrationRule) -> Calibrated:
    grey, flags, notes = anchors.grey, [], []
    # In coarse voxels a lumen can look even, though blur has brightened all of it.
    airway_is_air = anchors.airway_wall_hu < _USABLE_WALL_HU and voxel_mm <= _USABLE_VOXEL_MM
    sound = set(grey) - (set() if airway_is_air else {"airway_core"})
    if (excess_hu := _heart_over_muscle_hu(grey)) > _CONTRAST_HU:
        sound.remove("heart")
        notes.append(f"The heart is {excess_hu:.0f} HU above muscle, as with a contrast agent.")
    preferred = sound - {"airway_mean"}
    airway_is_marginal = anchors.airway_wall_hu > _CHOSEN_WALL_HU or voxel_mm > _CHOSEN_VOXEL_MM
    if airway_is_marginal and "air" in sound and not anchors.air_is_cramped:
        preferred -= {"airway_core"}

    if rule.slope is not None and rule.intercept is not None:
        line = Calibration(
            method="phantom", slope=rule.slope, intercept=rule.intercept, anchors=grey
        )
    elif rule.method != "auto" and sound.issuperset(_ANCHORS_OF[rule.method]):
        line = line_through(rule.method, grey)
    else:
        line = line_through(_first_method(preferred), grey)
        if rule.method != "auto":
            flags.append(
                f"This scan can't be calibrated by the {rule.method} method that was set for it, "
                f"so {line.method} was used, and its numbers may not compare with the others."
            )
    if line.method.endswith("heart") and excess_hu > _POSSIBLE_CONTRAST_HU:
        flags.append(
            f"The calibration is in doubt: the heart is {excess_hu:.0f} HU above muscle, from a "
            "contrast agent or from shading. With an agent, set a muscle or phantom method."
        )
    if line.method != "phantom":
        flags += _faulty_anchors(line, anchors)
    if line.method != "airway-mean-heart":
        flags += _disagreements(line, sound)
    return Calibrated(line, tuple(flags), tuple(notes))


def _first_method(available: set[str]) -> CalibrationMethod:
    for method, needed in _ANCHORS_OF.items():
        if available.issuperset(needed):
            return method
    missing = "air" if available & set(_TISSUE_HU) else "heart or muscle"
    raise AnalysisError(
        f"The grey values can't be calibrated to HU, because the scan shows no clear {missing}. "
        "Look for heavy noise or a tight field of view, or set a calibration from a phantom."
    )


def line_through(method: CalibrationMethod, grey: dict[str, float]) -> Calibration:
    air, tissue = _ANCHORS_OF[method]
    if grey[tissue] <= grey[air]:
        raise AnalysisError(f"The grey values can't be calibrated: the {tissue} is as dark as air.")
    slope = (_TISSUE_HU[tissue] - AIR_HU) / (grey[tissue] - grey[air])
    return Calibration(
        method=method, slope=slope, intercept=AIR_HU - slope * grey[air], anchors=grey
    )


def _heart_over_muscle_hu(grey: dict[str, float]) -> float:
    air = grey.get("air", grey.get("airway_core"))
    if air is None or not {"heart", "muscle"} <= grey.keys() or grey["muscle"] <= air:
        return 0.0
    return (grey["heart"] - grey["muscle"]) / (grey["muscle"] - air) * (MUSCLE_HU - AIR_HU)


def _faulty_anchors(line: Calibration, anchors: Anchors) -> Iterator[str]:
    air, tissue = _ANCHORS_OF[line.method]
    if anchors.air_is_clipped and not _is_in_hu(line):
        yield (
            "The calibration is in doubt: the reconstruction clipped air to one grey value. "
            "Reconstruct with a lower minimum, or set this scanner's calibration from a phantom."
        )
    if anchors.air_is_cramped and air == "air":
        yield (
            "The calibration is in doubt: the only air in view lies so near the animal that its "
            "grey is not pure air's. Reconstruct or crop with more air around the chest, or set "
            "this scanner's calibration from a phantom."
        )
    if tissue in anchors.saturated:
        yield (
            f"The calibration is in doubt: the reconstruction clipped the {tissue} to its highest "
            "grey value. Reconstruct with a higher maximum."
        )


def _is_in_hu(line: Calibration) -> bool:
    """A scanner that writes HU clips at air itself, which loses nothing."""
    return -1030 <= line.anchors["air"] <= -990 and abs(line.slope - 1) < 0.07


def _disagreements(line: Calibration, sound: set[str]) -> list[str]:
    """Check the line against the anchors that it was not drawn through."""
    expected_hu = {"air": AIR_HU, "airway_core": AIR_HU, **_TISSUE_HU}
    read_hu = {name: line.slope * line.anchors[name] + line.intercept for name in sorted(sound)}
    return [
        f"The calibration is in doubt: the {name.replace('_', ' ')} reads {hu:.0f} HU where "
        f"{expected_hu[name]:.0f} is expected. Look for shading, metal or a wrong phantom line."
        for name, hu in read_hu.items()
        if abs(hu - expected_hu.get(name, hu)) > _ANCHORS_APART_HU
    ]
