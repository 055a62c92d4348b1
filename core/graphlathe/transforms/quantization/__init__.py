"""Converting layers to int8, in standard ops that onnxruntime turns into integer kernels."""
