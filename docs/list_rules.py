"""Writes docs/rules.md, for `make docs`."""

import sys

from graphlathe.pipeline import list_rules

INTRODUCTION = """\
# Rules

`make docs` generates this page from the registry, which `graphlathe passes` and `GET /passes` list too. `skip` and
`enable` take these names and the families. A *rounding* rule may change the last bits of a float, and `exact=true`
leaves those out. [The laws](optimizer.md#laws) hold for all.
"""


def page() -> str:
    lines = [INTRODUCTION]
    for family in sorted({entry.family for entry in list_rules()}):
        lines += [f"## {family}", "", "| Name | Does | Notes |", "|---|---|---|"]
        for entry in sorted(list_rules(), key=lambda entry: entry.name):
            if entry.family == family:
                notes = {"pass": entry.kind == "pass", "rounding": not entry.exact, "opt-in": not entry.default}
                lines.append(f"| `{entry.name}` | {entry.equation} | {', '.join(filter(notes.get, notes))} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
