"""Weights in blocks of 4 bits, with 8 where the budgets need them."""
