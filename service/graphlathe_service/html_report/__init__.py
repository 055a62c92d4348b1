"""A job as one HTML page that needs no other file and runs no script."""

import math
from functools import cache
from typing import TYPE_CHECKING

from graphlathe.report import OutputComparison, Report
from graphlathe_service.problems import Problem

if TYPE_CHECKING:
    from jinja2 import Template

HTML_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",  # the address holds the job's id
}
_DECADES = 6


def job_page(state: str, progress: str | None, report: Report | None, error: Problem | None) -> str:
    return _template().render(report=report or (error and error.report), state=state, progress=progress, error=error)


def report_page(report: Report) -> str:
    return _template().render(report=report, state="succeeded" if report.files else "failed")


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"grouped": "{:,}".format, "op_rows": _op_rows, "tolerance_used": _tolerance_used}
    return environment.get_template("page.html")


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
