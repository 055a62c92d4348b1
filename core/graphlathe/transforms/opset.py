"""Converting to another opset, one node at a time.

onnx's converter, given a whole model, deletes its functions, refuses sparse initializers and rewrites declared dims.
Given one node, it has nothing else to harm, and its refusal names the op.
"""

from collections.abc import Hashable

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, defs, helper, parser, version_converter

from graphlathe.errors import InvalidOption
from graphlathe.formats.encoder import Encoder
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import Skeleton
from graphlathe.ir import Endpoint, Graph, Model, Node, Operator, Tensor, Value, dtypes, find_operator, order
from graphlathe.ir.attributes import attribute_key
from graphlathe.ir.clone import clone_node
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.operators import OLDEST_OPSET
from graphlathe.ir.tensor import SMALL_BYTES
from graphlathe.ops.parameters import axis_of, constant_tensor
from graphlathe.ops.signature import Contradiction, check_signature
from graphlathe.ops.traits import FLATTENED_BEFORE_13
from graphlathe.passes.dead_code import remove_unused_functions
from graphlathe.rewrite.context import Context
from graphlathe.runtime import RunFailed, Session, Settings
from graphlathe.targets.kernels import is_spelled_out, kernels_of

CONVERT_OPSET = "convert_opset"
"""Asked for by an option, so it is not in the registry."""
_FIRST_NUMBER = {"Clip": 1, "Pad": 2}
"""From this input on, opset 11 takes in the data's type what was a float attribute."""


def _ir_version_for(opset: int) -> int:
    return max(4, helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True))


def check_opset(opset: int, *, must_run: bool) -> None:
    if opset > defs.onnx_opset_version():
        raise InvalidOption(f"option opset: the newest is {defs.onnx_opset_version()}")
    if must_run:
        ends = [[helper.make_tensor_value_info(name, dtypes.FLOAT, [])] for name in "xy"]
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", ends[0], ends[1])
        probe = ModelProto(
            graph=graph, ir_version=_ir_version_for(opset), opset_import=[helper.make_opsetid("", opset)]
        )
        try:
            Session(probe.SerializeToString(), Settings(threads=1))
        except RunFailed:
            raise InvalidOption(
                f"option opset: onnxruntime cannot load opset {opset}, so it needs validation=off"
            ) from None


def convert_opset(graph: Graph, context: Context, target: int, must_run: bool) -> None:
    model = context.model
    remove_unused_functions(model, context.keep)
    for function in model.functions.values():
        context.inference.graph(function)
    converter, graphs = _Converter(context, target, must_run), list(model.graphs())
    for inner in graphs:
        for node in [node for node in inner.nodes if not node.operator.domain and not model.callee(node)]:
            converter.convert(node, inner)
        order.sort(inner)
    for inner in graphs:
        inner.opsets[""] = target
    model.ir_version = max(model.ir_version, _ir_version_for(target))
    context.inference.graph(graph)
    context.count(CONVERT_OPSET)


class _Converter:
    def __init__(self, context: Context, target: int, must_run: bool) -> None:
        self.context, self.target, self.must_run = context, target, must_run
        self.known: dict[Hashable, Graph] = {}
        self.unchanged: set[Operator] = set()
        """The ops whose new version only takes more types. The converter takes milliseconds a call."""

    def refusal(self, node: Node, cause: object) -> InvalidOption:
        return InvalidOption(f"opset {self.target} is out of reach for {node}: {cause}")

    def convert(self, node: Node, graph: Graph) -> None:
        op_type = node.operator.op_type
        old, new = find_operator("", op_type, graph.opset), find_operator("", op_type, self.target)
        if graph.opset < OLDEST_OPSET:
            raise self.refusal(node, f"the model's own opset is older than {OLDEST_OPSET}")
        if not old.is_standard or old.schema is None:
            return
        if not new.is_standard and op_type not in ("Upsample", "Scatter"):
            raise self.refusal(node, "that opset has no such op")
        if self.must_run and kernels_of(old) and _is_unimplemented(new):
            cause = (
                f"onnxruntime has no kernel for its version {new.since}; use opset={new.since - 1}, or validation=off"
            )
            raise self.refusal(node, cause)
        if change := _changed_meaning(node, graph.opset, self.target):
            raise self.refusal(node, change)
        is_alike = (old.attribute_types, old.input_index, old.defaults) == (
            new.attribute_types,
            new.input_index,
            new.defaults,
        )
        if node.operator.schema is None:  # its attributes are a caller's, so the converter cannot see them
            if old.since != new.since and not is_alike:
                raise self.refusal(node, "it takes attributes from its function's caller; inline the function")
        elif op_type == "Constant" and (tensor := constant_tensor(node)):
            node.operator, node.attrs = new, {"value": tensor}
        elif old.since == new.since or old in self.unchanged or (node.bodies and 8 not in (old.since, new.since)):
            node.operator = new
            self.check(node, node)
        else:
            template = self.splice(node, graph)
            is_upward = graph.opset < self.target and op_type not in FLATTENED_BEFORE_13
            if is_upward and is_alike and [inner.attrs for inner in template.nodes] == [node.attrs]:
                self.unchanged.add(old)

    def check(self, node: Node, original: Node) -> None:
        try:
            check_signature(node)
        except Contradiction as cause:
            raise self.refusal(original, cause) from None

    def splice(self, node: Node, graph: Graph) -> Graph:
        is_down = self.target < graph.opset  # then constant inputs may have to become attributes
        facts = [
            (
                value.dtype,
                value.rank,
                value.container and value.container.SerializeToString(),
                _small(value) if is_down or node.op == "Resize" else None,
            )
            if value
            else None
            for value in node.inputs
        ]
        key = (
            node.operator,
            tuple((n, attribute_key(v)) for n, v in node.attrs.items()),
            *facts,
            *map(bool, node.outputs),
        )
        if key not in self.known:
            self.known[key] = self.converted(node, graph, is_down)
        template = self.known[key]
        values = {ABSENT: ABSENT} | {value: node.inputs[int(value.name)] for value in template.inputs}
        for constant in template.initializers:
            assert constant.const is not None
            values[constant] = Value().hold(constant.const)
            graph.initializers[values[constant]] = None
        for inner in template.nodes:
            copy = clone_node(inner, values, template.opsets)
            copy.name, copy.source, copy.position = "", None, node.position
            if inner.operator.op_type == node.operator.op_type or len(template.nodes) == 1:
                copy.name, copy.source = node.name, node.source
            for value in filter(None, copy.outputs):
                value.name, value.declared = "", None
            self.check(copy, node)
            graph.nodes[copy] = None
        for old, endpoint in zip(filter(None, node.outputs), template.outputs, strict=True):
            new = values[endpoint.value]
            new.name, new.declared, new.dtype, new.shape, new.const = (
                old.name,
                old.declared,
                old.dtype,
                old.shape,
                old.const,
            )
            new.container = old.container
            old.replace_with(new)
        graph.remove([node])
        return template

    def converted(self, node: Node, graph: Graph, with_constants: bool) -> Graph:
        if node.op in FLATTENED_BEFORE_13 and graph.opset < 13 == self.target and not _is_on_last_axis(node):
            return self.read(_flattening_without_allowzero(node))
        alone = _alone(node, graph, with_constants)
        source = Encoder(Model(ModelProto(), alone, {}, _ir_version_for(graph.opset)), lambda *_: None).encode()
        try:
            proto = version_converter.convert_version(source, self.target)
        except Exception as error:  # the C++ side raises several unrelated types
            raise self.refusal(node, " ".join(str(error).rpartition("failed:")[2].split())[:300]) from None
        template = self.read(proto)
        for inner in template.nodes:
            if inner.op == "Resize" and graph.opset < 11 <= self.target:  # the defaults changed
                rounding = _nearest_mode(node) or "floor"
                inner.attrs = (
                    {"coordinate_transformation_mode": "asymmetric"} | inner.attrs | {"nearest_mode": rounding}
                )
            if inner.op in FLATTENED_BEFORE_13 and _crosses(13, graph.opset, self.target) and "axis" not in inner.attrs:
                inner.attrs["axis"] = node.attr("axis")
            if self.target < 11 <= graph.opset and inner.op != "OneHot" and inner.attrs.get("axis", 0) < 0:
                if node.inputs[0].rank is None:
                    raise self.refusal(node, "a negative axis needs opset 11, or a known rank")
                inner.attrs["axis"] += node.inputs[0].rank
            if inner.op == "Reshape" and node.op in FLATTENED_BEFORE_13 and self.target >= 14:  # a dim may be 0
                inner.attrs["allowzero"] = 1
            if inner.op in _FIRST_NUMBER and graph.opset < 11 <= self.target and node.inputs[0].dtype:
                for number in filter(None, inner.inputs[_FIRST_NUMBER[inner.op] :]):
                    _retype(number, node.inputs[0].dtype)
        return template

    def read(self, proto: ModelProto) -> Graph:
        folder = self.context.scratch.folder
        return read_model(Skeleton(proto, folder / "converted", folder, trusted=False)).graph


def _is_on_last_axis(node: Node) -> bool:
    return bool(node.attr("axis") == -1 or (axis_of(node) or 0) + 1 == node.inputs[0].rank)


def _flattening_without_allowzero(node: Node) -> ModelProto:
    """The merged axes keep the rank, and an empty tensor keeps its shape, so each 0 in a target copies a 0."""
    if (rank := node.inputs[0].rank) is not None and (axis := axis_of(node)) is not None:
        merged = f"merged = Constant <value_ints = {[0] * axis + [1] * (rank - axis - 1) + [-1]}> ()"
    else:
        merged = f"""axis = Constant <value_ints = [{node.attr("axis")}]> ()  first = Constant <value_ints = [0]> ()
            last = Constant <value_ints = [-1]> ()  ones = Min(shape, one)  front = Slice(shape, first, axis)
            middle = Slice(ones, axis, last)  merged = Concat <axis = 0> (front, middle, last)"""
    return parser.parse_model(f"""<ir_version: 7, opset_import: ["" : 13]> g (float "0") => (float y) {{
        shape = Shape("0")  size = Size("0")  one = Constant <value_int = 1> ()  {merged}
        filled = Min(size, one)  target = Mul(merged, filled)  rows = Reshape("0", target)
        done = {node.op} <axis = -1> (rows)  y = Reshape(done, shape)
    }}""")


def _crosses(opset: int, source: int, target: int) -> bool:
    return min(source, target) < opset <= max(source, target)


def _changed_meaning(node: Node, source: int, target: int) -> str | None:
    """Why the node would compute something else, where onnx's converter lets it pass."""
    if node.op in FLATTENED_BEFORE_13 and _crosses(13, source, target) and (node.op == "Hardmax" or target < source):
        if not _is_on_last_axis(node):
            return "it flattens before opset 13 and not after"
    elif node.op == "GroupNormalization" and _crosses(21, source, target):
        if (node.inputs[0].shape or ())[1:2] != (node.attr("num_groups"),):
            return "its scale and bias are per group before opset 21, and per channel after"
    elif node.op == "Resize" and source < 11 <= target and not _nearest_mode(node):
        return "it rounds by the direction of each scale, so these must be constant and not both enlarge and shrink"
    return None


def _nearest_mode(node: Node) -> str | None:
    """Opset 10 rounds down along an axis that grows, and up along one that shrinks. None if no one mode does that."""
    if node.op != "Resize" or node.attr("mode") != "nearest":
        return "floor"
    if not (scales := node.input(1).const):
        return None
    return "floor" if (scales.array() >= 1).all() else "ceil" if (scales.array() <= 1).all() else None


def _retype(constant: Value, dtype: int) -> None:
    maker = constant.producer
    if tensor := constant_tensor(maker) if maker else constant.const:
        with np.errstate(over="ignore", under="ignore"):
            tensor = Tensor.of(tensor.array().astype(dtypes.to_numpy(dtype)))
        if maker:
            maker.attrs = {"value": tensor}
        else:
            constant.hold(tensor)


def _is_unimplemented(operator: Operator) -> bool:
    is_current = operator.schema is not None and not operator.schema.deprecated
    return is_current and not (is_spelled_out(operator) or kernels_of(operator))


def _small(value: Value) -> Hashable:
    return value.const if value.const and value.const.nbytes < SMALL_BYTES else None


def _alone(node: Node, graph: Graph, with_constants: bool) -> Graph:
    """A graph of this node, whose inputs are named after their positions. In a function, types may be unknown."""
    alone, inputs = Graph({"": graph.opset}, GraphProto(name="alone")), []
    for index, value in enumerate(node.inputs):
        inputs.append(stand_in := Value(str(index)) if value else ABSENT)
        if value and with_constants and index and value.const and _small(value):
            alone.initializers[stand_in.hold(value.const)] = None
        elif value:
            shape = None if value.shape is None else [None] * len(value.shape)
            kind = value.container or helper.make_tensor_type_proto(value.dtype or dtypes.FLOAT, shape)
            stand_in.declared = helper.make_value_info(stand_in.name, kind)
            alone.inputs.append(stand_in)
    copy = Node(node.operator, inputs, node.attrs)
    copy.outputs = [Value(f"out{index}", copy) if value else ABSENT for index, value in enumerate(node.outputs)]
    alone.nodes[copy] = None
    alone.outputs = [Endpoint(value, ValueInfoProto(name=value.name)) for value in copy.outputs if value]
    return alone
