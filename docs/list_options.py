"""Writes docs/options.md, for `make docs`."""

import json
import sys

from graphlathe.options import CheckOptions, CompareOptions, InspectOptions, JoinOptions, Options, SplitOptions
from graphlathe_service.option_fields import option_fields

INTRODUCTION = """\
# Options

Every option works in the same way on the command line, over HTTP and in Python. `make docs` generates this page.

| Where | A value | A list or a map |
|---|---|---|
| Command line | `--max-error 0.02`, `--strip` | Repeat the flag: `--dims batch:1 --dims length:128` |
| Query | `?max_error=0.02&strip=true` | Repeat the parameter: `?dims=batch:1&dims=length:128` |
| Python, JSON and TOML | `max_error=0.02` | A real list or map: `dims={"batch": 1, "length": 128}` |
"""
SECTIONS = {
    "optimize": (Options, ()),
    "split, besides those of optimize": (SplitOptions, Options.model_fields),
    "join, besides those of optimize": (JoinOptions, Options.model_fields),
    "compare": (CompareOptions, ()),
    "check": (CheckOptions, ()),
    "inspect": (InspectOptions, ()),
}


def page() -> str:
    lines = [INTRODUCTION]
    for title, (model, known) in SECTIONS.items():
        lines.append(f"## {title}")
        group = None
        for field in (field for field in option_fields(model) if field.name not in known):
            if field.group != group:
                group = field.group
                lines += [*["", f"### {group}"] * bool(group), "", "| Option | Default | Meaning |", "|---|---|---|"]
            default = "" if field.default in (None, "", [], {}) else f"`{json.dumps(field.default).strip(chr(34))}`"
            choices = f" One of {', '.join(f'`{choice}`' for choice in field.choices)}." if field.choices else ""
            meaning = field.description.replace("<", "\\<").replace("*", "\\*")
            lines.append(f"| `{field.name}` | {default} | {meaning}{choices} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
