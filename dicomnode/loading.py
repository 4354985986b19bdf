"""Gets a process ready to analyse. Only `analyze` and the node's worker may call this."""

import gc

from inference.card import ModelFolder


def warm_up(model: ModelFolder) -> None:
    # Loading makes a million lasting objects, which the collector would search again and again.
    gc.disable()
    try:
        import dicomnode.analysis  # noqa: F401
        from inference.pipeline import warm_up as warm_up_pipeline

        warm_up_pipeline(model)
    finally:
        gc.freeze()
        gc.enable()
