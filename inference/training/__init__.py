"""Trains the networks on the simulator."""
