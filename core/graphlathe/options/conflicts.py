"""The options that do not go together, each with the reason. An option that cannot take effect is refused."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

_NEED_VALIDATION = ("atol", "max_error", "metric", "rtol")
_FOR_CLASSES = ("ignore", "mismatch")
_SHAPE_THE_INPUTS = ("runs", "seed", "test_shapes")


def conflicts(asked: Mapping[str, Any]) -> Iterator[str]:
    """`asked` has the options that are not at their defaults."""
    level, precision = abs(asked.get("level", 2)), asked.get("precision")
    is_integer = precision in ("int8", "int4")
    is_timed = "measure" in asked or "tune" in asked

    def among(names: Collection[str]) -> Iterator[str]:
        return (name for name in names if name in asked)

    if asked.get("external_data") == "always" and "format" in asked:
        yield f"external_data=always needs format=onnx, not {asked['format']}"
    if asked.get("validation") == "off":
        if is_integer:
            yield f"precision={precision} runs the model to keep within max_error, so it cannot have validation=off"
        if asked.get("level", 0) < 0:
            yield "a negative level validates after every pass, so it cannot have validation=off"
        for name in among(_NEED_VALIDATION if is_timed else (*_NEED_VALIDATION, *_SHAPE_THE_INPUTS)):
            yield f"{name} is for validation, so it cannot have validation=off"
    if "state" in asked and asked.get("format") == "text" and "effects" not in asked:
        yield "ONNX text cannot hold the name of a lifted output, so state needs another format or effects=lower"
    if "state" in asked and "effects" not in asked and asked.get("target", "onnxruntime") != "onnxruntime":
        yield f"target={asked['target']} has no side effects, so state needs effects=lower"
    if precision == "int4" and asked.get("format") == "text":
        yield "ONNX text cannot hold numbers of 4 bits, so precision=int4 needs another format"
    if "runs" in asked and "test_shapes" in asked:
        yield "test_shapes makes one run of each set of shapes, so it cannot have runs"
    for metric in asked.get("metric", ()):
        if "argmax" in asked.get("postprocess", {}).get(metric.output, ()) and metric.measure not in _FOR_CLASSES:
            yield f"after argmax, {metric.output!r} holds classes, so its measure is mismatch or ignore"
    if "threads" in asked and not is_timed:
        yield "threads is for timing, so it needs measure or tune"
    if "activations" in asked and precision != "int8":
        yield "activations says how int8 computes, so it needs precision=int8"
    if "keep_precision" in asked and not precision:
        yield "keep_precision needs a precision"
    if is_integer and "exact" in asked:
        yield f"exact keeps results bit for bit, which precision={precision} cannot"
    for name in among(("atol", "rtol")):
        if is_integer or (precision == "fp16" and any(among(("max_error", "metric")))):
            yield f"{name} judges element by element, but this {precision} result is judged by max_error and metric"
    for name in among(("enable", "tune") if level < 2 else ()):
        yield f"{name} chooses among the rules of level 2, so it cannot have level={asked['level']}"
    if level < 2 and asked.get("target") == "onnxruntime":
        yield f"the fusions of target=onnxruntime are rules of level 2, so it cannot have level={asked['level']}"
    if level == 0 and "fold_limit" in asked:
        yield "level=0 folds nothing, so it cannot have fold_limit"
