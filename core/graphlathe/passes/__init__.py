"""Steps that work on a whole graph or model."""
