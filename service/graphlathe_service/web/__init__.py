"""The HTTP process. It moves bytes and never parses a model."""
