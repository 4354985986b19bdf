"""What the coarse network tells apart, and the simulator labels."""

from inference.results import LEFT, RIGHT

OUTSIDE, HEART, AIRWAY, MUSCLE, OTHER_TISSUE = 0, 3, 4, 5, 6
TISSUE_NAMES = ("outside", "right", "left", "heart", "airway", "muscle", "other")
LUNGS = (RIGHT, LEFT)
CHEST_PARTS = (*LUNGS, HEART, AIRWAY)

AIR_HU = -1000.0
HEART_HU = 50.0
MUSCLE_HU = 50.0
