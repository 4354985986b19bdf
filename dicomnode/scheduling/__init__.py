"""Moves series from received to published: plan, run in the worker, publish."""
