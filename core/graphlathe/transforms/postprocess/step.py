"""Fitting the steps to their outputs. They come after the transforms that change which tokens an output has."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from graphlathe.analysis.channels import shown_channel_axis
from graphlathe.analysis.roles import role_of
from graphlathe.contract import Contract
from graphlathe.errors import CannotConvert, InvalidOption, unknown_name
from graphlathe.ir import Endpoint, Graph, Model, dtypes, order
from graphlathe.ir.declarations import declared_shape
from graphlathe.matching.selection import by_name
from graphlathe.passes.interface import redirect_output
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.transforms.postprocess import PostprocessOptions
from graphlathe.transforms.postprocess.adapter import Postprocessed
from graphlathe.transforms.postprocess.stages import POOLING, TOKEN_AXIS, Stage, emit
from graphlathe.transforms.transform import Transform

POSTPROCESS = "add_postprocessing"
"""Asked for by an option, so it is not in the catalogue."""


@dataclass(frozen=True)
class _Wish:
    """What the original shows of an output. Its optimized form might show something else."""

    steps: list[str]
    rank: int
    class_axis: int
    mask: str | None
    maker: str

    def stages(self, class_axis: int | None = None) -> Iterator[Stage]:
        rank, axis = self.rank, self.class_axis if class_axis is None else class_axis
        for kind in self.steps:
            yield Stage(kind, TOKEN_AXIS if kind in POOLING else axis, rank, self.mask if kind == "mean_pool" else None)
            rank, axis = (rank - 1, rank - 2) if kind in POOLING else (rank, axis)


class Step(Transform[PostprocessOptions]):
    phase = "restructure"

    def study(self, model: Model, states: Collection[str]) -> None:
        outputs = {endpoint.name: endpoint for endpoint in model.graph.outputs}
        floats = {name for name, end in outputs.items() if end.value.dtype in dtypes.FLOATS and name not in states}
        asked = by_name(self.options.postprocess, outputs, floats, "output in postprocess")
        for name in asked:
            if name in states or any(value.name == name for value in model.graph.inputs):
                raise InvalidOption(f"postprocess: {name!r} is a state or also an input, so it must stay as it is")
        self._wishes = {name: _wish(outputs[name], steps, model) for name, steps in asked.items()}

    def apply(self, manager: PassManager, contract: Contract) -> None:
        moved = {name: axis for adapter in contract.adapters for name, axis in adapter.channel_axes.items()}
        adapter = Postprocessed({name: list(wish.stages(moved.get(name))) for name, wish in self._wishes.items()})
        contract.adapters.append(adapter)
        Pass(POSTPROCESS, partial(_append, adapter=adapter))(manager)
        for name, stages in adapter.stages.items():
            contract.assumptions += [note for stage in stages if (note := _note(name, stage))]
            if (maker := self._wishes[name].maker) in ("Sigmoid", "Softmax") and stages[0].kind == maker.lower():
                contract.hints.append(f"{name!r} came out of a {maker} already, and now goes through a second one")


def _append(graph: Graph, context: Context, adapter: Postprocessed) -> None:
    build = Builder(graph, context)
    build.position = max((node.position for node in graph.nodes), default=0) + 1
    for endpoint in (endpoint for endpoint in graph.outputs if endpoint.name in adapter.stages):
        value = endpoint.value
        value.dtype = value.dtype or endpoint.info.type.tensor_type.elem_type
        for stage in adapter.stages[endpoint.name]:
            value = emit(stage, value, build)
        adapter.declared(redirect_output(graph, endpoint, value))
    build.sweep()
    order.sort(graph)
    context.inference.graph(graph)
    context.count(POSTPROCESS, times=len(adapter.stages))


def _note(name: str, stage: Stage) -> str | None:
    if stage.kind == "mean_pool":
        counted = f"the tokens where {stage.mask!r} is 1" if stage.mask else "all tokens, without a padding mask"
        return f"mean_pool of {name!r} averages {counted}"
    is_plain = stage.kind in ("first_token", "sigmoid") or stage.rank < 4
    return None if is_plain else f"{stage.kind} of {name!r} works along axis {stage.axis}"


def _wish(endpoint: Endpoint, spelled: list[str], model: Model) -> _Wish:
    name, value, steps = endpoint.name, endpoint.value, [step.partition("=")[0] for step in spelled]
    dims = declared_shape(endpoint.info.type) if value.shape is None else value.shape
    if (value.dtype or endpoint.info.type.tensor_type.elem_type) not in dtypes.FLOATS:
        raise InvalidOption(f"postprocess: {name!r} is no tensor of float16, float32 or float64")
    if dims is None:
        raise CannotConvert(f"postprocess: the rank of {name!r} is neither inferred nor declared")
    shown = shown_channel_axis(value) if len(dims) > 3 else None
    pooled = next((step for step in spelled if step.startswith("mean_pool")), None)
    maker = value.producer.op if value.producer else ""
    wish = _Wish(steps, len(dims), len(dims) - 1 if shown is None else shown, pooled and _mask(pooled, model), maker)
    sizes = list(dims)
    for stage in wish.stages():
        if stage.kind in POOLING and stage.rank != 3:
            raise InvalidOption(
                f"postprocess: {stage.kind} needs the axes batch, tokens and features, but {name!r} has {stage.rank}"
            )
        if stage.kind not in (*POOLING, "sigmoid") and sizes[stage.axis :][:1] in ([], [1]):
            raise InvalidOption(f"postprocess: {stage.kind} needs several numbers in each row, but {name!r} has one")
        if stage.mask:
            _check_length(stage.mask, name, sizes[TOKEN_AXIS], model)
        if stage.drops_its_axis:
            del sizes[stage.axis]
    return wish


def _check_length(mask: str, name: str, tokens: object, model: Model) -> None:
    entries = next(value for value in model.graph.inputs if value.name == mask).dims[TOKEN_AXIS]
    if isinstance(entries, int) and isinstance(tokens, int) and entries != tokens:
        raise CannotConvert(f"postprocess: {name!r} has {tokens} tokens, but the mask {mask!r} has {entries} entries")


def _mask(step: str, model: Model) -> str | None:
    """The input that `mean_pool=NAME` names, or else the one that the graph uses as a mask."""
    grids = {value.name: value for value in model.graph.inputs if value.rank == 2 and value.dtype in dtypes.NATIVE}
    if "=" in step:
        if (name := step.partition("=")[2]) and name not in grids:
            raise unknown_name("input with two axes in mean_pool", name, grids)
        return name or None
    roles = {name: role_of(value, model) for name, value in grids.items()}
    masks = [name for name, role in roles.items() if role.is_mask]
    unexplained = [name for name, role in roles.items() if not (role.table_size or role.is_position)]
    if len(masks) == 1 or not unexplained:
        return next(iter(masks), None)
    raise InvalidOption(
        f"postprocess: the graph does not show which of {masks or unexplained} masks the padding, if any; "
        f"write mean_pool={(masks or unexplained)[0]}, or mean_pool= for no mask"
    )
