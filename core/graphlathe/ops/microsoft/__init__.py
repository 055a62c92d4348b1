"""onnxruntime's own ops, after its docs/ContribOperators.md. Those not defined here pass through untouched."""
