"""The tables and the chart of docs/results.md: `python benchmarks/summary.py RESULTS.json [CHART.svg]`."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

LABELS = {
    "graphlathe": "Graphlathe",
    "validated": "Graphlathe, validating",
    "opset-23": "Graphlathe, opset 23",
    "http": "POST /optimize",
    "ort-basic": "onnxruntime",
    "copy": "Plain copy",
}
PEERS = ["onnxsim", "onnxslim", "onnxscript", "ort-basic"]
SIMPLIFIERS = PEERS[:2]
TABLES = {
    "Ops": (["copy", *PEERS, "graphlathe", "opset-23"], "{ops:,.0f}"),
    "Megabytes": (["copy", *PEERS, "graphlathe"], "{megabytes:,.1f}"),
    "Inference speed": ([*PEERS, "graphlathe", "opset-23"], "{speedup_plain:.2f}, {speedup_tuned:.2f}"),
    "Seconds, whole process": (["copy", *PEERS, "graphlathe", "validated", "http"], "{seconds:.2f}"),
    "Seconds, warm": (["copy", *PEERS, "graphlathe", "validated"], "{warm_seconds:.3f}"),
    "Peak megabytes, whole and warm": ([*PEERS, "graphlathe", "validated"], "{peak_mb:,.0f}, {warm_mb:,.0f}"),
}
RATIOS = {
    "Whole process": ("graphlathe", SIMPLIFIERS, "seconds"),
    "Whole process, validating": ("validated", SIMPLIFIERS, "seconds"),
    "Warm": ("graphlathe", SIMPLIFIERS, "warm_seconds"),
    "POST /optimize": ("http", ["ort-basic"], "seconds"),
    "Peak memory": ("graphlathe", SIMPLIFIERS, "peak_mb"),
    "Ops": ("graphlathe", PEERS, "ops"),
}


def label(tool):
    return LABELS.get(tool, tool)


def cell(row, template):
    try:
        text = template.format(**row, megabytes=row.get("bytes", 0) / 1e6)
    except KeyError:
        return row["verdict"]
    return text if row["verdict"] == "ok" else f"{text} ({row['verdict']})"


def means(results, tool):
    """Over the models for which the tool gave a result."""
    rows = [rows[tool] for rows in results.values() if rows[tool]["verdict"] != "failed"]
    keys = {key for row in rows for key, value in row.items() if isinstance(value, int | float)}
    return {key: geometric_mean(max(row[key], 1e-4) for row in rows if key in row) for key in keys} | {"verdict": "ok"}


def table(results, tools, template):
    lines = [["Model", *map(label, tools)], ["---", *["--:"] * len(tools)]]
    lines += [[name, *(cell(rows[tool], template) for tool in tools)] for name, rows in results.items()]
    lines += [["**Geometric mean**", *(cell(means(results, tool), template) for tool in tools)]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ratios(results, tool, others, key):
    """For each model, the best of the others over the tool. Only a right result sets the bar for ops."""
    counts = ("ok",) if key == "ops" else ("ok", "wrong", "invalid")
    return {
        name: min(rows[other][key] for other in others if rows[other]["verdict"] in counts) / rows[tool][key]
        for name, rows in results.items()
    }


def draw(results, path):
    import matplotlib.pyplot as plt

    tools = ["graphlathe", *PEERS]
    panels = {"ops": "Ops left", "seconds": "Seconds, whole process", "peak_mb": "Peak MB"}
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "chart", "font.family": "sans-serif"}
    figure, row = plt.subplots(1, len(panels), figsize=(9, 2.2), sharey=True, layout="constrained")
    for axes, (key, title) in zip(row, panels.items(), strict=True):
        values = [means(results, tool)[key] for tool in tools]
        bars = axes.barh(list(map(label, tools)), values, color=["#1f6feb", *["#b1bac4"] * len(PEERS)])
        axes.bar_label(bars, fmt="{:.2f}" if key == "seconds" else "{:.0f}", padding=3)
        axes.set(xticks=[], xlim=(0, max(values) * 1.2), frame_on=False)
        axes.set_title(title, loc="left", fontsize=11)
        axes.tick_params(left=False)
    row[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(path, chart=None):
    results = json.loads(Path(path).read_text())
    for title, (tools, template) in TABLES.items():
        print(f"### {title}\n\n{table(results, tools, template)}\n")
    for title, (tool, others, key) in RATIOS.items():
        found = ratios(results, tool, others, key)
        behind = [name for name, ratio in found.items() if ratio < 1]
        print(f"{title}: {geometric_mean(found.values()):.2f} times better than {others}; behind on {behind}")
    print("OpenVINO:", {name: rows["graphlathe"].get("openvino") for name, rows in results.items()})
    if chart:
        draw(results, chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
