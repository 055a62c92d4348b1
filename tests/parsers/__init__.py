"""Fuzzing the parsers: what they start from, how that is damaged, and what must hold."""
