"""The machinery of rewriting: the rule registry, the builder and the worklist driver."""
