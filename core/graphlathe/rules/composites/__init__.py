"""Blocks that exporters spell out, as the one op that the opset has for them."""

from graphlathe.rules.composites import activations, attention, normalizations, rotary

rule = activations.rule + normalizations.rule + rotary.rule + attention.rule
