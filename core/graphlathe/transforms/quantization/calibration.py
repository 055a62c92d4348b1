"""Choosing a layer's forms by the activations that it has seen."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphlathe.ir import Array, Node, Scratch
from graphlathe.transforms.quantization.emit import activated
from graphlathe.transforms.quantization.layers import Form, rows_of, stored
from graphlathe.transforms.quantization.weights import activation_grid, compensated, quantize_rows

_WORTH_AN_OP = 0.8
"""Smoothing and centring each cost a pass over the activations, so each must cut the error to this share."""


def plain_form(node: Node, scratch: Scratch, *, has_one_scale: bool = False) -> Form:
    integers, scales = quantize_rows(rows_of(node), is_multiplied=node.op != "Gather", has_one_scale=has_one_scale)
    return Form(stored(node, integers, scratch), scales)


def product_forms(node: Node, seen: Array, scratch: Scratch) -> list[Form]:
    """The best form with one scale for the activations, and the best with one for each row. `seen` are input rows."""
    rows, mean = rows_of(node), seen.mean(0)
    exact, reach = seen @ rows.T, np.maximum(rows.max(0), -rows.min(0))
    weights = 1 / (np.square(exact).sum(1) + 1e-30)  # a few huge rows must not decide for all
    best: dict[bool, tuple[float, Form]] = {}
    for smooths, centres in ((False, False), (True, False), (True, True)):
        spread = np.abs(seen - mean if centres else seen).max(0)
        # A channel that was quiet in calibration may not be so later, so none is blown up far beyond the usual one.
        spread, limit = (np.maximum(each, np.median(each) / 2 + 1e-12) for each in (spread, reach))
        smoothing = np.sqrt(limit / spread).astype(np.float32) if smooths else None
        integers, scales = quantize_rows(rows if smoothing is None else rows / smoothing)
        tensor, real = stored(node, integers, scratch), integers.T.astype(np.float32)
        form = Form(tensor, scales, False, smoothing, mean if centres else None, rows @ mean if centres else None)
        for by_row in (False, True):
            candidate = replace(form, by_row=by_row)
            error = float(np.sqrt(np.square(simulate(candidate, seen, real) - exact).sum(1) @ weights))
            if by_row not in best or error < best[by_row][0] * _WORTH_AN_OP:
                best[by_row] = error, candidate
    return [form for _, form in best.values()]


def rounded_against(seen: Array, node: Node, forms: list[Form], scratch: Scratch) -> list[Form]:
    """A product's forms, with weights whose rounding errors cancel on these input rows."""
    rows, tensors = rows_of(node), {}
    for key, form in {id(form.weight): form for form in forms}.items():
        steps = (rows if form.smoothing is None else rows / form.smoothing) / form.scales[:, None]
        tensors[key] = stored(node, compensated(steps, _prepared(form, seen)), scratch)
    return [replace(form, weight=tensors[id(form.weight)]) for form in forms]


def _prepared(form: Form, x: Array) -> Array:
    x = x if form.centre is None else x - form.centre
    return x if form.smoothing is None else x * form.smoothing


def simulate(form: Form, x: Array, integers: Array | None = None) -> Array:
    """What a product in this form gives."""
    x = _prepared(form, x)
    peaks = np.maximum(np.abs(x).max(-1, keepdims=True), np.float32(1e-30)) if form.by_row else np.float32(1)
    x = x / peaks
    step = np.float32(activation_grid(float(x.min(initial=0)), float(x.max(initial=0)))[0])
    result = np.rint(x / step) @ (form.weight.array().astype(np.float32) if integers is None else integers)
    return np.asarray(result * (form.scales * step) * peaks + (0 if form.offset is None else form.offset))


def local_error(node: Node, form: Form, x: Array, y: Array, ranges: Mapping[str, tuple[float, float]]) -> Array:
    """What a layer's result is off by in a form. For a Conv this is noise of the size that rounding gives."""
    if node.op == "Gather":
        return np.asarray(form.weight.array()[x] * form.scales[x][..., None] - y)
    rows = rows_of(node)
    if node.op != "Conv":
        return np.asarray(simulate(form, x) - x @ rows.T)
    before, after = (activation_grid(*ranges[value.name])[0] for value in (node.inputs[0], activated(node)))
    variance = (
        after**2 + before**2 * np.square(rows).sum(1) + np.square(form.scales) * rows.shape[1] * np.square(x).mean()
    )
    noise = np.random.default_rng(0).standard_normal(y.shape, np.float32)
    return np.asarray(noise * np.sqrt(variance / 12).reshape(-1, *[1] * (y.ndim - 2)))
