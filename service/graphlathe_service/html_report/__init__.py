"""A job as one HTML page that needs no other file and runs no script."""

import json
import math
from collections import Counter
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from graphlathe.report import OutputComparison, Report, RuleInfo
from graphlathe_service.problems import Problem

if TYPE_CHECKING:
    from jinja2 import Template

HTML_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",  # the address holds the job's id
}
_DECADES = 6
_OPTION_STEPS = {
    "avoid_ops": "An op that `avoid` names is spelled out in others",
    "change_batch_size": "Every node is made again for the new batch size",
    "change_io_types": "An input or an output gets the type that `io_types` names",
    "convert_opset": "Every node moves to the opset that was asked for",
    "convert_precision": "Weights and arithmetic change between float32 and float16",
    "cut": "The node lies outside the inputs and outputs that were asked for",
    "quantize": "A layer computes in int8",
    "quantize_in_blocks": "A weight is stored in blocks of 4 or 8 bits",
}
"""Options ask for these, so the catalogue does not have them."""


class Links(NamedTuple):
    home: str
    download: object
    """The whole result as one file, with a `name` and a `url`, or None."""


def job_page(
    state: str, progress: str | None, report: Report | None, error: Problem | None, rules: list[RuleInfo], links: Links
) -> str:
    report = report or (error.report if error else None)
    return _template().render(
        report=report, state=state, progress=progress, error=error, rules=_meanings(rules), **links._asdict()
    )


def report_page(report: Report, rules: list[RuleInfo]) -> str:
    return _template().render(report=report, state=report.validation.status, rules=_meanings(rules))


def error_page(error: Problem, home: str, job_id: str | None) -> str:
    home += f"#job={job_id}" if job_id and error.status == 401 else ""
    is_gone = bool(job_id) and error.status == 404
    return _template().render(
        report=error.report, state=error.title, error=error, is_gone=is_gone, rules=_meanings([]), home=home
    )


def _meanings(rules: list[RuleInfo]) -> dict[str, str]:
    return _OPTION_STEPS | {rule.name: rule.equation for rule in rules}


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "grouped": "{:,}".format,
        "op_rows": _op_rows,
        "firings": _firings,
        "tolerance_used": _tolerance_used,
        "as_json": partial(json.dumps, ensure_ascii=False),
    }
    return environment.get_template("page.html")


def _firings(report: Report) -> list[tuple[str, int]]:
    return sum((Counter(step.rules) for step in report.passes), Counter[str]()).most_common()


def _op_rows(report: Report) -> list[tuple[str, int, int, float, float]]:
    """Each op type with its counts before and after, and the lengths of their bars in percent."""
    before, after = report.before.op_types, report.after.op_types
    most = max([1, *before.values(), *after.values()])
    counts = [(op, before.get(op, 0), after.get(op, 0)) for op in before | after]
    return [(op, old, new, 100 * old / most, 100 * new / most) for op, old, new in counts]


def _tolerance_used(output: OutputComparison) -> float:
    """A bar's length in percent, on a log scale that ends at the tolerance."""
    if output.mismatch:
        return 100
    shares = [
        error / bound
        for error, bound in ((output.max_abs_error, output.atol), (output.max_rel_error, output.rtol))
        if bound
    ]
    share = min([*shares, 1])
    return max(0, 100 + 100 * math.log10(share) / _DECADES) if shares and share else 0
