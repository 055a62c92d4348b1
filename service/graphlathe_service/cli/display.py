"""What the command line says about a job: plain lines, and on a terminal also progress and a table."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import click

from graphlathe.report import OutputError, Report

_MAX_OP_ROWS, _MAX_ERROR_LINES = 15, 8


def printable(text: str) -> str:
    """Names come from the model, and must not steer the terminal or forge a line."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def progress() -> AbstractContextManager[Callable[[str], None]]:
    if not sys.stderr.isatty():
        return nullcontext(lambda stage: None)
    from graphlathe_service.cli import terminal

    return terminal.spinner()


def show_report(report: Report, target: Path | str) -> None:
    if sys.stdout.isatty():
        from graphlathe_service.cli import terminal

        terminal.show_table(("", "Before", "After"), _comparison(report), numbers_from=1)
    before, after, validation = report.before, report.after, report.validation
    click.echo(
        f"{printable(str(target))}: {before.ops:,} -> {after.ops:,} ops, {before.bytes:,} -> {after.bytes:,} bytes, "
        f"validation {validation.status}"
    )
    if (precision := report.precision) and precision.error is not None:
        click.echo(
            f"precision: {precision.converted} nodes converted, {len(precision.kept)} kept, error {precision.error:.2g}"
        )
    if runtime := report.runtime:
        click.echo(f"runtime: {runtime.status} in {runtime.target} {printable(runtime.version)}")
    for line in _errors(validation.errors):
        click.echo(f"error: {printable(line)}")
    if speed := report.speed:
        change = "a tie, within the noise" if speed.verdict == "tie" else speed.verdict
        where = "" if speed.runtime == "onnxruntime" else f" in {speed.runtime}"
        low, high = speed.speedup_range
        times = f"{speed.before_ms:.4g} -> {speed.after_ms:.4g} ms"
        click.echo(f"speed{where}: {times}, {speed.speedup:.2f}x ({low:.2f} to {high:.2f}), {change}")
    difference, chosen = validation.first_difference, [v for v in speed.variants if v.chosen] if speed else []
    remarks = {
        validation.status: [validation.reason] if validation.reason else [],
        "first difference": [f"{difference.value!r} from {difference.node}: {difference.mismatch}"]
        if difference
        else [],
        "warning": [speed.warning] if speed and speed.warning else [],
        "tuned": [
            " ".join([*(f"--enable {n}" for n in v.enable), *(f"--skip {n}" for n in v.skip)]) or "the defaults win"
            for v in chosen
        ],
        "added error": [f"{v.error:.2g} (relative)" for v in chosen if v.error],
        "runtime": [runtime.note] if runtime and runtime.note else [],
        "mended": [f"{each.op} {each.node!r}: {each.reason}" for each in runtime.mended] if runtime else [],
        "dropped rule": validation.dropped_rules,
        "assumed": validation.assumptions,
        "hint": report.hints,
        "explain": [f"{e.rule}{f' at {e.node}' if e.node else ''}: {e.reason}" for e in report.explanations],
        "trace": [f"{firing.rule}{f' on {firing.node}' if firing.node else ''}" for firing in report.trace],
    }
    for label, lines in remarks.items():
        for line in lines:
            click.echo(f"{label}: {printable(line)}", err=True)


def _errors(errors: list[OutputError]) -> list[str]:
    """A decoder has dozens of outputs, so the worst stand for all."""
    shown = [entry for entry in errors if entry.error]
    shown.sort(key=lambda entry: -(entry.error or 0) / (entry.budget or 1))
    lines = [
        f"{entry.output}{entry.part or ''} is off by {entry.error:.2g} ({entry.metric})"
        + ("" if entry.budget is None else f" of {entry.budget:g} allowed")
        + (f"; {entry.summary}" if entry.summary else "")
        for entry in shown
    ]
    more = len(lines) - _MAX_ERROR_LINES
    return [*lines[:_MAX_ERROR_LINES], *[f"{more} smaller ones are in the report"] * (more > 0)]


def _comparison(report: Report) -> list[tuple[str, str, str]]:
    before, after = report.before, report.after
    counts = [
        (f"  {printable(op)}", before.op_types.get(op, 0), after.op_types.get(op, 0))
        for op in before.op_types | after.op_types
    ]
    changed = sorted((row for row in counts if row[1] != row[2]), key=lambda row: -abs(row[1] - row[2]))
    rows = [
        ("Ops", before.ops, after.ops),
        *changed[:_MAX_OP_ROWS],
        ("Parameters", before.parameters, after.parameters),
        ("Bytes", before.bytes, after.bytes),
    ]
    return [(label, f"{old:,}", f"{new:,}") for label, old, new in rows]
