"""A model whose sizes change, other than its batch, stands in for the original from here on.

The original refuses the new sizes, so no result could be held against it there. The stand-in is the original with
other declarations and, where those are not enough, with some nodes mended. It is not optimized.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graphlathe.analysis.infer import Inference
from graphlathe.errors import CannotConvert, InvalidOption
from graphlathe.frontends.original import Original
from graphlathe.ir import Model, Node
from graphlathe.ir.declarations import declared_dim, dim_name, set_dim
from graphlathe.ir.dim import as_dim, substitute
from graphlathe.ops.traits import RECURRENT
from graphlathe.options import Options
from graphlathe.passes.functions import inline_functions
from graphlathe.passes.interface import declared_dims
from graphlathe.transforms.shapes.baked import baked_batches
from graphlathe.transforms.shapes.batch import obstacle_to
from graphlathe.transforms.shapes.declaring import AS_IT_IS, Change, changes_of
from graphlathe.transforms.shapes.probing import PoolingInference, first_failure, inferred_at
from graphlathe.transforms.shapes.resizing import Resizer
from graphlathe.wording import listing, once


@dataclass(frozen=True)
class Resizing:
    before: Original
    changes: Sequence[Change]
    freed: Original | None
    """If nodes were mended: the stand-in with all changed sizes left dynamic, so that it takes the old ones too."""
    mended: Sequence[Node]
    literal: Sequence[Node]

    @property
    def assumptions(self) -> list[str]:
        """A static export does not say what its numbers meant, and no run can tell."""
        return [
            *once(self.mended, "the old size in {} stood for the input's size, so it is mended to follow that"),
            *once(self.literal, "the places or sizes in {} are meant as they are, whatever the input's size"),
        ]


def resized(original: Original, options: Options) -> tuple[Original, Options, Resizing | None]:
    """The model to go on with. All that the options then ask of its fixed dims is another batch."""
    if options.inputs or options.outputs or options.state:
        return original, options, None
    plain = Options(freeze_initializers=options.freeze_initializers, trust_dim_names=options.trust_dim_names)
    prepared = original.prepared(plain)
    if prepared.source.is_stateful:
        return original, options, None
    model = prepared.model
    changes_of(model, options.input_shapes)  # what does not fit is refused in the user's own terms
    if (pinned := _with_baked_batches_declared(original, model, options)) is not None:
        original, options = original.replaced_by(model, runs_alike=True), pinned
        model = original.prepared(plain).model
    changes = changes_of(model, options.input_shapes)
    batch = _batch_among(changes, original, model)
    if not (changes := [change for change in changes if change is not batch]):
        return original, options, None
    resizer = _freed(original, plain, changes)
    model = resizer.context.model
    # Two models in a row take only the old size, so what joins them has to be checked there too.
    freed = original.replaced_by(model) if resizer.mended or original.notes else None
    shapes = list(_output_shapes(model, resizer.new_sizes))
    if not resizer.mended:
        model = original.prepared(plain).model  # nothing is inlined or swept, so that the report's words hold
    _declare(model, {axis: change.new for change in changes for axis in change.axes})
    for endpoint, shape in zip(model.graph.outputs, shapes, strict=True):
        dims = endpoint.info.type.tensor_type.shape.dim
        for dim, size in zip(dims, shape, strict=True) if len(dims) == len(shape) else ():
            if size and not declared_dim(dim):
                set_dim(dim, size)
    return original.replaced_by(model), options, Resizing(original, changes, freed, resizer.mended, resizer.literal)


def _output_shapes(model: Model, sizes: Mapping[str, int]) -> Iterator[list[int | str]]:
    """Each dim as a number, or as a formula over the names of input dims, or else as an empty text."""
    for freed, fixed in zip(model.graph.outputs, inferred_at(model, sizes).model.graph.outputs, strict=True):
        formulas = (substitute(dim, lambda atom: sizes.get(atom.name, as_dim(atom))) for dim in freed.value.dims)
        dims = (size if isinstance(size, int) else dim for dim, size in zip(formulas, fixed.value.dims, strict=False))
        yield [dim if isinstance(dim, int) else dim_name(dim) for dim in dims]


def _with_baked_batches_declared(original: Original, model: Model, options: Options) -> Options | None:
    """Declares the one size that works, and returns options that ask to change it. None if there is no such wish."""
    shapes, dims = {name: list(shape) for name, shape in options.input_shapes.items()}, dict(options.dims)
    inputs, sizes = {value.name: value for value in model.graph.inputs}, {}
    for size, axes, _ in baked_batches(model):
        labels = {declared_dim(declared_dims(inputs[name])[axis]) for name, axis in axes.items()}
        named = [label for label in labels if isinstance(label, str) and label in dims]
        wishes = {*(shapes[name][axis] for name, axis in axes.items() if name in shapes), *map(dims.get, named)}
        if len(wishes) != 1 or (wish := wishes.pop()) in (size, 0) or wish is None:
            continue
        if wish in labels:  # it may only be repeated for the sake of the other dims
            at_size = inferred_at(model, {str(wish): size})
            if obstacle_to(original.context_for(at_size), Change(size, wish, tuple(axes.items()))):
                continue
        for name, axis in axes.items():
            declared = map(declared_dim, declared_dims(inputs[name]))
            shapes.setdefault(name, [dim if isinstance(dim, int) else AS_IT_IS for dim in declared])[axis] = wish
            sizes[name, axis] = size
        dims = {name: wish for name, wish in dims.items() if name not in named}
    if not sizes:
        return None
    for (name, axis), size in sizes.items():
        set_dim(declared_dims(inputs[name])[axis], size)
    return options.model_copy(update={"input_shapes": shapes, "dims": dims})


def _batch_among(changes: Sequence[Change], original: Original, model: Model) -> Change | None:
    """The first that counts independent rows, which can be held against the original itself.

    A leading axis is taken for a batch even if some node mixes its rows, so that the refusal names that node. The time
    axis of a recurrent layer is the exception.
    """
    ranks = {value.name: len(value.dims) for value in model.graph.inputs}
    leading = [c for c in changes if any(axis == 0 and ranks[name] > 1 for name, axis in c.axes)]
    if leading and not any(node.op in RECURRENT for graph in model.graphs() for node in graph.nodes):
        return leading[0]
    for change in changes:
        if change in leading or len(changes) == 1 or change.old == 1:
            obstacle = obstacle_to(original.context_for(inferred_at(model, {})), change)
            if obstacle is None or (change in leading and obstacle.op not in RECURRENT):
                return change
    return None


def _label(change: Change) -> str:
    return change.new if isinstance(change.new, str) else repr(change)


def _freed(original: Original, plain: Options, changes: Sequence[Change]) -> Resizer:
    """A Resize to a fixed size follows the image, unless a later layer needs just that size."""
    old = {_label(change): change.old for change in changes}
    if clashing := [change for change in changes if old[_label(change)] != change.old]:
        name = clashing[0].new
        raise InvalidOption(f"input_shapes: {name!r} cannot name both {clashing[0].old} and {old[str(name)]}")
    new = {_label(change): change.new for change in changes if isinstance(change.new, int)}
    refusals = []
    for keeps_resizes in (False, True):
        prepared = original.prepared(plain)
        model = prepared.model
        for graph in list(model.graph.with_bodies()) if model.functions else ():
            inline_functions(graph, original.context_for(prepared.inference))
        PoolingInference(model).graph(model.graph)
        resizer = Resizer(original.context_for(Inference(model)), old, new, keeps_resizes=keeps_resizes)
        _declare(model, {axis: _label(change) for change in changes for axis in change.axes})
        try:
            resizer.run()
            _probe(model, old, new)
        except CannotConvert as refusal:
            refusals.append(refusal)
        else:
            return resizer
        if not any(node.op == "Resize" for node in resizer.mended):
            break
    raise CannotConvert(f"input_shapes: the size cannot change from {listing(changes)} because of {refusals[0]}")


def _probe(model: Model, old: Mapping[str, int], new: Mapping[str, int]) -> None:
    """A dynamic size must work at twice the old one, or at half of it."""
    doubled, halved = ({name: max(1, int(size * scale)) for name, size in old.items()} for scale in (2, 0.5))
    failure = first_failure(model, doubled | dict(new))
    if failure and (len(new) == len(old) or halved == old or first_failure(model, halved | dict(new))):
        raise CannotConvert(f"{failure[0]}: {failure[1]}")


def _declare(model: Model, sizes: Mapping[tuple[str, int], int | str]) -> None:
    """Gives inputs these dims, and forgets the sizes that all other values were declared to have."""
    inputs = {value.name: value for value in model.graph.inputs}
    for (name, axis), size in sizes.items():
        set_dim(declared_dims(inputs[name])[axis], size)
    for graph in model.graphs():
        values = (value for value in graph.values() if value.stored is None and inputs.get(value.name) is not value)
        for info in filter(None, (*(value.declared for value in values), *(end.info for end in graph.outputs))):
            for dim in info.type.tensor_type.shape.dim:
                if dim.HasField("dim_value"):
                    dim.ClearField("value")
