"""How rules are tested: cases where one fires, and look-alikes where it must not, each with its reason.

Every case also runs both models at several sizes, 0 and 1 included, and optimizes a changed result a second time.
"""

import re
from dataclasses import dataclass, field, replace

import pytest

from graphlathe.pipeline import list_rules
from graphlathe.rewrite.builder import CSE
from graphlathe.rewrite.emitter import MERGE_CONSTANTS
from graphlathe.rewrite.insertion import FOLD, LIFT, MERGE_BROADCASTS, SWAP_CAST
from graphs import assert_equivalent, fired, model, ops, optimize, parse

EXACT = {info.name for info in list_rules() if info.exact}
SILENT = {info.name for info in list_rules() if info.kind == "pass"}
SILENT |= {step.name for step in (CSE, MERGE_CONSTANTS, FOLD, LIFT, MERGE_BROADCASTS, SWAP_CAST)}
"""Passes and insert-time steps, which `explain` cannot ask."""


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
    reasons: tuple[str, ...] = ()
    """Words from what `explain` must say of the rule."""

    def model(self):
        return (
            parse(self.code, self.opset, **self.inputs)
            if "=>" in self.code
            else model(self.code, self.opset, **self.inputs)
        )

    def check(self):
        before = self.model()
        after, report = optimize(before, explain=[self.rule] if self.reasons else [], **self.options)
        if self.to is None:
            assert self.rule not in fired(report)
            said = [found.reason for found in report.explanations if found.node is not None]
            for reason in self.reasons:
                assert any(reason in words for words in said), said
        else:
            assert self.rule in fired(report), ops(after)
            assert sorted(re.findall(r"\w+|\S", ops(after))) == sorted(re.findall(r"\w+|\S", self.to)), ops(after)
        assert_equivalent(before, after, self.feeds, exact=fired(report) <= EXACT)
        if fired(report):
            again, report = optimize(after, **self.options)
            assert again == after, fired(report)


def fires(rule, code, to, *, opset=18, options=None, feeds=None, **inputs):
    return Case(rule, code, to, opset, options or {}, feeds, inputs)


def stays(rule, code, reason, *more_reasons, **keywords):
    """A look-alike that the rule must refuse, and why. Code with several look-alikes has a reason for each."""
    assert reason, "an empty reason would match anything"
    return replace(fires(rule, code, None, **keywords), reasons=(reason, *more_reasons))


def idles(step, code, **keywords):
    """Like `stays`, for a pass or an insert-time step."""
    assert step in SILENT, f"{step} can give its reason, so use stays"
    return fires(step, code, None, **keywords)


def checking(cases):
    """The test function for a module's cases."""

    @pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.rule}-{'stays' if case.to is None else 'fires'}")
    def test_case(case):
        case.check()

    return test_case
