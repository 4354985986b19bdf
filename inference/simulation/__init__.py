"""Simulated mice and scanners, which vary more widely than real ones, to train and test on."""
