"""The networks, written against the Keras 3 API alone so that any backend runs them."""

from typing import Protocol

from inference.card import Member
from inference.volume import Array


class Predictor(Protocol):
    """A loaded network, as the steps see it without importing Keras."""

    member: Member

    def __call__(self, batch: Array) -> Array: ...
