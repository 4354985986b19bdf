"""Runs a model folder's networks. Importing this loads Keras and its backend."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from inference.card import Member, ModelFolder, weights_path
from inference.networks.unet import build_unet, load_weights
from inference.results import AnalysisError
from inference.volume import Array


class Network:
    def __init__(self, member: Member, weights: Path, precision: str = "float32") -> None:
        self.member = member
        self._unet = build_unet(member, precision)
        try:
            load_weights(self._unet, weights)
        except ValueError as error:
            raise AnalysisError(f"{weights} does not fit the model's card: {error}") from error

    def __call__(self, batch: Array) -> Array:
        """Return logits."""
        return np.asarray(self._unet.predict_on_batch(batch.astype(np.float32)), np.float32)


@lru_cache(maxsize=3)
def load_networks(model: ModelFolder) -> dict[str, Network]:
    return {
        name: Network(member, weights_path(model.path, name))
        for name, member in model.card.members.items()
    }
