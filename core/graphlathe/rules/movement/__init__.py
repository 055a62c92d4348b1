"""Ops that only move elements."""

from graphlathe.rules.movement import broadcasts, indexing, reshapes, scatters, sequences, slices, transposes

rule = reshapes.rule + transposes.rule + slices.rule + indexing.rule + scatters.rule + sequences.rule + broadcasts.rule
