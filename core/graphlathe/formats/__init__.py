"""File formats, each to and from the IR."""
