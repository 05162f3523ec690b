"""Exports real models, and races fuseline against other engines on them."""

import os
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "build" / "workloads"
"""Holds NAME/model.onnx for each workload, and the feeds of each of its cases as NAME/CASE.npz."""

# Libraries read these as they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", KERAS_BACKEND="torch")
