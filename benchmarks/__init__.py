"""Accuracy, speed and memory. Run each as `python -m benchmarks.NAME` from the checkout."""
