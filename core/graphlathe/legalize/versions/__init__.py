"""Taking a node to another version of its own op."""
