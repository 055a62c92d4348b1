"""The ops of the ONNX standard."""
