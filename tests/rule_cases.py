"""How rules are tested: cases where one fires, and look-alikes where it must not.

Every case also runs both models at several sizes, 0 and 1 included, and optimizes the result a second time.
"""

import re
from dataclasses import dataclass, field

import pytest

from graphlathe.pipeline import list_rules
from graphs import assert_equivalent, fired, model, ops, optimize, parse

EXACT = {info.name for info in list_rules() if info.exact}


@dataclass
class Case:
    rule: str
    code: str
    to: str | None
    """The ops that must be left, in any order. None if the rule must not fire."""
    opset: int = 18
    options: dict = field(default_factory=dict)
    feeds: list | None = None
    inputs: dict = field(default_factory=dict)

    def model(self):
        return (
            parse(self.code, self.opset, **self.inputs)
            if "=>" in self.code
            else model(self.code, self.opset, **self.inputs)
        )

    def check(self):
        before = self.model()
        after, report = optimize(before, **self.options)
        if self.to is None:
            assert self.rule not in fired(report)
        else:
            assert self.rule in fired(report), ops(after)
            assert sorted(re.findall(r"\w+|\S", ops(after))) == sorted(re.findall(r"\w+|\S", self.to)), ops(after)
        assert_equivalent(before, after, self.feeds, exact=fired(report) <= EXACT)
        again, report = optimize(after, **self.options)
        assert again == after, fired(report)


def fires(rule, code, to, *, opset=18, options=None, feeds=None, **inputs):
    return Case(rule, code, to, opset, options or {}, feeds, inputs)


def stays(rule, code, **keywords):
    return fires(rule, code, None, **keywords)


def checking(cases):
    """The test function for a module's cases."""

    @pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.rule}-{'stays' if case.to is None else 'fires'}")
    def test_case(case):
        case.check()

    return test_case
