"""Volumes in, labels and numbers out. Knows no DICOM, SQL or network."""

import os
import platform

# TensorFlow reads this once. By itself it leaves its faster kernels off on many AVX2 processors.
if platform.machine() == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
