"""Timing the forms of each Conv by itself, at the sizes that it has in the model."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, helper

from graphlathe.analysis.infer import Inference, assign
from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import lay_out
from graphlathe.ir import Endpoint, Graph, Model, Value, dtypes
from graphlathe.ops.parameters import static_shape
from graphlathe.passes.convolution import Form
from graphlathe.passes.convolution.layers import layers_of
from graphlathe.passes.convolution.low_resolution import doubled
from graphlathe.passes.convolution.step import give_forms
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.job import Job
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.runtime import RunFailed
from graphlathe.validation import timing
from graphlathe.validation.runnable import Runnable

_IR_WITHOUT_WEIGHTS_AS_INPUTS = 4
_FEWEST_CHANNELS = 16
"""With fewer, Winograd's transforms take about as many multiplications as it saves."""


class _Kind(NamedTuple):
    """All that decides how long a layer takes."""

    images: tuple[tuple[tuple[int, ...], bool], ...]
    """The shape of each part, and whether it is upsampled."""
    filters: int
    side: int
    pads: tuple[int, ...]

    @property
    def channels(self) -> int:
        return sum(shape[1] for shape, _ in self.images)

    def may_gain_by(self, form: Form) -> bool:
        """Small tiles and weights on the left only help where the weights outweigh the image."""
        if not form.tile:
            return True
        (batch, _, *sides), is_upsampled = self.images[0]
        tiles = batch * math.prod(-(-side // (2 if is_upsampled else 4)) for side in sides)
        is_wide = min(self.channels, self.filters) >= _FEWEST_CHANNELS
        return is_wide and (tiles <= self.filters or (form.tile == 4 and not form.weights_first))


def fastest_forms(job: Job, draft: Draft, forms: Sequence[Form]) -> dict[int, tuple[float, Form]]:
    """For the numbers of the layers of a checkpoint: the best of the forms, and its speed against the plain Conv."""
    layers = layers_of(draft.model)
    shapes = _shapes(job, draft, [part.image for layer in layers.values() for part in layer.parts])
    timed: dict[_Kind, list[tuple[float, Form]]] = {}
    fastest = {}
    for number, layer in layers.items():
        images = tuple((shapes[part.image], part.is_upsampled) for part in layer.parts)
        kind = _Kind(images, layer.filters, layer.side, layer.pads)
        if kind not in timed and not job.is_short_of_time():
            job.stage.progress(f"tune layer {number} of {len(layers)}")
            fitting = [form for form in forms if layer.takes(form) and kind.may_gain_by(form)]
            timed[kind] = list(_speeds(job, draft, kind, fitting)) if fitting else []
        if timed.get(kind):
            fastest[number] = max(timed[kind], key=lambda entry: entry[0])
    return fastest


def _shapes(job: Job, draft: Draft, images: Sequence[Value]) -> dict[Value, tuple[int, ...]]:
    """On the input that is timed. Only a run can tell all dynamic sizes."""
    shapes = {image: shape for image in images if (shape := static_shape(image))}
    if not (dynamic := {image: None for image in images if image not in shapes}):
        return shapes
    folder, [file, *_] = job.write(lay_out(draft.model, "checkpoint.onnx"))
    runner = job.validator.runner([folder / file.name], draft.contract)
    proto, names = runner.parts[0].copy(), {image: f"{image.name} as a shape" for image in dynamic}
    proto.graph.node.extend(helper.make_node("Shape", [image.name], [name]) for image, name in names.items())
    found = runner.parts[0].open(proto=proto, extra=[*names.values()]).run(runner.adapted(job.validator.typical_feed))
    return shapes | {image: tuple(found[name].tolist()) for image, name in names.items()}


def _speeds(job: Job, draft: Draft, kind: _Kind, forms: Sequence[Form]) -> Iterator[tuple[float, Form]]:
    random, threads = np.random.default_rng(0), draft.plan.options.threads
    feed = {f"x{index}": random.random(shape, np.float32) for index, (shape, _) in enumerate(kind.images)}

    def opened(form: Form | None) -> timing.Timed:
        folder, [file, *_] = job.write(lay_out(_model_of(kind, form, draft.context), "layer.onnx"), is_result=True)
        folders.append(folder)
        return timing.opened(Runnable(scan(folder / file.name)), threads, job.backend)

    folders: list[Path] = []
    with suppress(RunFailed):
        plain = opened(None)
        for form in forms:
            with suppress(RunFailed):
                yield timing.quick_speedup(plain, opened(form), feed, threads), form
    for folder in folders:
        shutil.rmtree(folder)


def _model_of(kind: _Kind, form: Form | None, outer: Context) -> Model:
    """One layer with made-up weights."""
    graph = Graph({"": outer.model.graph.opset}, GraphProto(name="layer"))
    model = Model(ModelProto(), graph, {}, max(outer.model.ir_version, _IR_WITHOUT_WEIGHTS_AS_INPUTS))
    inference = Inference(model)
    for index, (shape, _) in enumerate(kind.images):
        graph.inputs.append(image := Value(f"x{index}"))
        image.declared = helper.make_tensor_value_info(image.name, dtypes.FLOAT, shape)
        assign(image, inference.declared(image))
    build = Builder(graph, Context(model, outer.scratch, inference, outer.target, outer.enabled, outer.fold_limit))
    parts = [doubled(x, build) if up else x for x, (_, up) in zip(graph.inputs, kind.images, strict=True)]
    weight = np.random.default_rng(0).random((kind.filters, kind.channels, kind.side, kind.side), np.float32)
    x = build.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    y = build.op("Conv", x, weight, np.ones(kind.filters, np.float32), pads=kind.pads, kernel_shape=[kind.side] * 2)
    graph.outputs.append(Endpoint(y, helper.make_tensor_value_info("y", dtypes.FLOAT, static_shape(y))))
    if form:
        layer = layers_of(model)[1]
        give_forms({layer.node: (layer, form)}, build)
    return model
