"""Checking that a result computes what the original does, and finding the rules at fault if not."""
