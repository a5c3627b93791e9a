"""Benchmarks. docs/performance.md has their method and their results."""

import os
import sys

# ONNX Runtime and OpenVINO both report their use over the network, from their import on.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it cannot be imported
