"""Creation of ONNX Runtime sessions."""

import os
from typing import Any


def create_onnx_session(graph: bytes) -> Any:
    """Create a CPU session for a serialized ONNX model. It runs on the calling thread, and is thread-safe."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Set before the import, so that no usage data is sent.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # Errors only.
    # SkipLayerNormFusion would make a layer's values depend on whether another block follows it.
    return onnxruntime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )
