"""The machinery of rewriting: the builder, the pattern language, rule sets and the worklist driver."""
