"""Neighbouring elementwise ops that fewer can do."""

from graphlathe.rules.elementwise import einsum, lookups, peepholes

rule = peepholes.rule + lookups.rule + einsum.rule
