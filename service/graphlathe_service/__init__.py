"""Graphlathe's HTTP service and command line. Nothing here is public Python API."""

import os

# Importing onnxruntime otherwise starts an uploader that reports to Microsoft, and whose threads no fork survives.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
