"""If, Loop and Scan."""

from graphlathe.rules.control_flow import branches, loops, unrolling

rule = branches.rule + loops.rule + unrolling.rule
