"""Floats in 16 bits, and back."""
