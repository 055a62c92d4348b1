"""From an optimized model to the files that were asked for."""

from dataclasses import dataclass, field

from graphlathe.formats.flat_writer import flat_json
from graphlathe.formats.reader import read_model
from graphlathe.formats.text import as_text
from graphlathe.formats.wire import length_of
from graphlathe.formats.writer import Layout, as_skeleton, lay_out_parts
from graphlathe.frontends.original import summarize
from graphlathe.frontends.prepare import Prepared, prepare
from graphlathe.ir import Model, Scratch
from graphlathe.manifest import MANIFEST_NAME
from graphlathe.options import Options
from graphlathe.pipeline.split import split
from graphlathe.report import ModelSummary, PartReport


@dataclass
class Output:
    layout: Layout
    models: list[str]
    """The files that hold models, in the order in which they run."""
    summary: ModelSummary
    parts: list[PartReport] = field(default_factory=list)
    duplicated_bytes: int = 0


def make_output(prepared: Prepared, layout: Layout, options: Options, scratch: Scratch) -> Output:
    """`layout` is the model as one ONNX binary."""
    model = prepared.model
    if parts := getattr(options, "parts", None):
        return _split(model, [[options.rename.get(name, name) for name in group] for group in parts], options, scratch)
    if options.format == "text":
        layout = Layout({options.name: [as_text(as_skeleton(model, scratch))]})
    elif options.format == "flat":
        inputs, outputs = masks(prepared, options)
        with_defaults = [True] * (len(model.graph.inputs) - sum(inputs))  # a cut keeps these unasked
        lines = flat_json(read_model(as_skeleton(model, scratch)), inputs + with_defaults, outputs)
        layout = Layout({options.name: [scratch.spill(line) if len(line) > 1 << 16 else line for line in lines]})
    return Output(layout, [options.name], summarize([model], layout.size))


def masks(prepared: Prepared, options: Options) -> tuple[list[bool], list[bool]]:
    """Which of the requested inputs and outputs the model has. Without a cut, those are its own."""
    graph = prepared.model.graph
    return prepared.input_mask or [True] * len(graph.inputs), list(map(bool, options.outputs or graph.outputs))


def _split(model: Model, groups: list[list[str]], options: Options, scratch: Scratch) -> Output:
    settled = read_model(as_skeleton(model, scratch))
    trust = options.model_dump(include={"trust_dim_names", "trust_value_info"})
    result = split(prepare(settled, Options(**trust), lambda: True).model, groups)
    named = {part.file: part_model for part, part_model in zip(result.manifest.parts, result.models, strict=True)}
    layout = lay_out_parts(named, f"{options.name}.data", options.external_data)
    parts = [
        PartReport(
            file=name,
            inputs=[value.name for value in part.graph.inputs],
            outputs=[endpoint.name for endpoint in part.graph.outputs],
            **summarize([part], length_of(layout.files[name])).model_dump(),
        )
        for name, part in named.items()
    ]
    summary = summarize(result.models, layout.size)
    layout.files[MANIFEST_NAME] = [result.manifest.model_dump_json(indent=2).encode() + b"\n"]
    return Output(layout, list(named), summary, parts, result.duplicated_bytes)
