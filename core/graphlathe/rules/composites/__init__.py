"""Blocks that exporters spell out, as the one op that the opset has for them."""

from graphlathe.rules.composites import activations, attention, attention_operands, normalizations, rotary

rule = activations.rule + normalizations.rule + rotary.rule + attention.rule + attention_operands.rule
