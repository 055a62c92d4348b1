"""Checking that a result computes what the original does."""
