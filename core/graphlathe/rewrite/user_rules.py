"""Rules that users write as ONNX text: pairs of functions in the domains `pattern` and `replacement`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx.parser
from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, numpy_helper

from graphlathe.errors import InvalidOption
from graphlathe.ir import Array, Node, Operator, Tensor, Value, dtypes, find_operator
from graphlathe.ir.attributes import attribute_value
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.operators import standard_domain
from graphlathe.ops.traits import SYMMETRIC, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.driver import FaultyRules
from graphlathe.rewrite.pattern import Found, Leaf, Match, Pattern, View, var
from graphlathe.rewrite.rule import USER_FAMILY, Matcher, Rule, RuleSet, require

_HOST_MODEL = '<ir_version: 10, opset_import: ["" : 18]> rules () => () {} '
"""The parser takes several functions only as part of a model. This one adds no line."""
_HEADING = re.compile(r'>\s*+"?([^\s"<>(]++)"?\s*+[<(]')
_MOST_NODES = 100
_MOST_STEPS = 5000
"""For one match. Each commutative op of a pattern can double the ways in which it fits."""
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision")
_WHOLE_FOR_FLOAT = {(AttributeProto.INT, AttributeProto.FLOAT), (AttributeProto.INTS, AttributeProto.FLOATS)}


class _Mistake(Exception):
    def __init__(self, cause: str, near: str = "") -> None:
        super().__init__(cause)
        self.near = near


def parse_rules(text: str, file_name: str, taken: Collection[str]) -> RuleSet:
    """Raises InvalidOption with the line of the first mistake. `taken` are the names that other rules have."""
    pairs: dict[str, dict[str, tuple[FunctionProto, int]]] = {}
    start, headings = 0, defaultdict[str, list[int]](list)
    for heading in reversed(list(_HEADING.finditer(text))):
        headings[heading[1]].append(heading.start(1))
    try:
        for function in _parsed(text, file_name).functions:
            start = headings[function.name].pop() if headings[function.name] else start
            if function.domain not in ("pattern", "replacement"):
                raise _Mistake(f"the domain of {function.name} is {function.domain!r}, not 'pattern' or 'replacement'")
            if function.name in taken or function.domain in pairs.setdefault(function.name, {}):
                raise _Mistake(f"there is already a rule or a {function.domain} named {function.name}")
            pairs[function.name][function.domain] = function, start
            _check(function)
        rules = []
        for name, pair in pairs.items():
            start = max(place for _, place in pair.values())
            if len(pair) < 2:
                raise _Mistake(f"{name} has no {'replacement' if 'pattern' in pair else 'pattern'}")
            rules.append(_rule(pair["pattern"][0], pair["replacement"][0]))
    except _Mistake as mistake:
        line = text.count("\n", 0, max(start, text.find(mistake.near, start))) + 1
        raise InvalidOption(f"rules: {file_name}, line {line}: {mistake}") from None
    if not rules:
        raise InvalidOption(f"rules: {file_name} holds no rule")
    return RuleSet(rules)


def _parsed(text: str, file_name: str) -> ModelProto:
    try:
        return onnx.parser.parse_model(_HOST_MODEL + text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError, DecodeError) as error:
        message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        line = re.search(r"line: (\d+)", message)
        raise InvalidOption(f"rules: {file_name}, line {line[1] if line else 1}: {message.splitlines()[-1]}") from None


def _operator(proto: NodeProto, function: FunctionProto) -> Operator:
    versions = {standard_domain(entry.domain): entry.version for entry in function.opset_import}
    if (domain := standard_domain(proto.domain)) not in versions and proto.op_type != "Constant":
        raise _Mistake(f"{function.name} does not import the domain {domain!r} of {proto.op_type}", proto.op_type)
    operator = find_operator(domain, proto.op_type, versions.get(domain, 18))
    if not domain and operator.schema is None:
        raise _Mistake(f"opset {versions['']} has no op {proto.op_type}", proto.op_type)
    return operator


def _check(function: FunctionProto) -> None:
    if len(function.node) > _MOST_NODES:
        raise _Mistake(f"{function.name} has more than {_MOST_NODES} nodes")
    for entry in function.opset_import:
        if not 0 < entry.version < 2**31:
            raise _Mistake(f"{function.name} imports the opset {entry.version}, which does not exist")
    names = Counter([*function.input, *(name for proto in function.node for name in proto.output if name)])
    for name in (name for name, count in names.items() if count > 1):
        raise _Mistake(f"{function.name} defines {name!r} twice")
    if not all((*function.input, *function.output)):
        raise _Mistake(f"an input or an output of {function.name} has no name")
    known = {"", *function.input}
    for proto in function.node:
        operator = _operator(proto, function)
        for name in (name for name in proto.input if name not in known):
            raise _Mistake(f"{proto.op_type} reads {name!r}, which nothing before it defines", f"{proto.op_type}")
        for attribute in proto.attribute:
            _check_attribute(attribute, operator)
        if not any(proto.output) or (operator.schema and len(proto.output) > operator.schema.max_output):
            raise _Mistake(f"{proto.op_type} cannot have {sum(map(bool, proto.output))} outputs", proto.op_type)
        if operator.key == "Constant" and not (len(proto.attribute) == 1 and proto.attribute[0].ref_attr_name):
            _constant(proto, {})
        if (schema := operator.schema) and not schema.min_input <= len(proto.input) <= schema.max_input:
            raise _Mistake(f"{proto.op_type} cannot have {len(proto.input)} inputs", proto.op_type)
        known.update(proto.output)
    for name in (name for name in function.output if name not in known):
        raise _Mistake(f"nothing defines the output {name!r}")


def _check_attribute(attribute: AttributeProto, operator: Operator) -> None:
    name, op = attribute.name, operator.op_type
    if attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
        raise _Mistake("a rule cannot hold a body", op)
    if operator.schema and name not in operator.attribute_types:
        raise _Mistake(f"{op} has no attribute {name}", name)
    if attribute.ref_attr_name:
        return
    wanted = operator.attribute_types.get(name, attribute.type)
    if attribute.type != wanted and (attribute.type, wanted) not in _WHOLE_FOR_FLOAT:
        kinds = [AttributeProto.AttributeType.Name(kind).lower() for kind in (wanted, attribute.type)]
        raise _Mistake(f"{name} of {op} must be of the type {kinds[0]}, not {kinds[1]}", op)
    if operator.schema and name in _TYPE_ATTRIBUTES and attribute.i not in dtypes.NAMES:
        raise _Mistake(f"{name} of {op} is {attribute.i}, which is no element type", op)
    try:
        _attribute(attribute)
    except (ValueError, TypeError, KeyError, OverflowError):
        raise _Mistake(f"the data in {name} of {op} does not fit its type and shape", op) from None


def _references(function: FunctionProto) -> set[str]:
    return {f"@{a.ref_attr_name}" for node in function.node for a in node.attribute if a.ref_attr_name}


def _rule(source: FunctionProto, replacement: FunctionProto) -> Rule:
    if (len(source.input), len(source.output)) != (len(replacement.input), len(replacement.output)):
        raise _Mistake(f"the pattern and the replacement of {source.name} differ in their inputs or outputs")
    root = next((node for node in source.node if source.output and set(source.output) <= set(node.output)), None)
    if root is None or root.op_type == "Constant":
        raise _Mistake(f"the outputs of the pattern {source.name} must come from one node, which is no Constant")
    patterns = {name: var(f"input {index}") for index, name in enumerate(source.input)}
    patterns[""] = Leaf(None, "no input", lambda value, _: not value or None)
    read = set(source.output)
    for proto in source.node:
        patterns |= _patterns(proto, _operator(proto, source), patterns, source.name)
    for proto in reversed(source.node):
        read.update(proto.input if read.intersection(proto.output) else ())
    for names in (*([name] for name in source.input), *(node.output for node in source.node)):
        if read.isdisjoint(names):
            raise _Mistake(f"the pattern {source.name} does not use {names[0]!r}")
    if unbound := _references(replacement) - _references(source):
        raise _Mistake(f"the pattern {source.name} does not bind {min(unbound)}", min(unbound))
    slots = [list(root.output).index(name) for name in source.output]

    def apply(build: Builder, node: Node, **bound: Any) -> list[Value]:
        require(all(i in slots for i, v in enumerate(node.outputs) if v.users), "another of its outputs is read too")
        results = dict(zip(slots, _build(replacement, build, node, bound), strict=True))
        return [results.get(index, ABSENT) for index in range(len(node.outputs))]

    pattern = patterns[next(filter(None, root.output))]
    names = ["node", *(f"input {index}" for index in range(len(source.input))), *_references(source)]
    matcher = Matcher(pattern, apply, names, shared=False)
    return Rule(
        source.name, USER_FAMILY, source.doc_string, "rule", exact=False, ops=pattern.roots or (), function=matcher
    )


def _attribute(proto: AttributeProto) -> Any:
    if proto.t.data_location:
        raise _Mistake("a rule cannot have external data", proto.name)
    return Tensor.of(numpy_helper.to_array(proto.t)) if proto.type == AttributeProto.TENSOR else attribute_value(proto)


def _constant(proto: NodeProto, bound: dict[str, Any]) -> Array:
    [attribute] = proto.attribute if len(proto.attribute) == 1 else [AttributeProto()]
    value = bound[f"@{attribute.ref_attr_name}"] if attribute.ref_attr_name else _attribute(attribute)
    if isinstance(value, AttributeProto | str):
        raise _Mistake("a Constant must hold numbers, in one attribute", "Constant")
    return (
        value.array()
        if isinstance(value, Tensor)
        else np.array(value, np.float32 if "float" in attribute.name else None)
    )


def _is_close(found: object, wanted: object) -> bool:
    """Floats are compared in the coarser of their types, and one number equals a tensor that holds only it."""
    a, b = (side.array() if isinstance(side, Tensor) else np.asarray(side) for side in (found, wanted))
    if a.shape != b.shape and not a.size == b.size == 1:
        return False
    if a.dtype.kind == "f" and b.dtype.kind in "fi":
        coarser = np.float16 if np.float16 in (a.dtype, b.dtype) else np.float32
        a, b = a.astype(coarser), b.astype(coarser)
    return bool(np.array_equal(a.ravel(), b.ravel()))


def _constant_pattern(proto: NodeProto) -> Pattern:
    if proto.attribute and (name := proto.attribute[0].ref_attr_name):
        return Leaf(f"@{name}", "a constant", lambda value, _: value.const and _as_attribute(value.const, proto))
    wanted = _constant(proto, {})
    return Leaf(
        None, f"the constant {wanted}", lambda value, _: (value.const and _is_close(value.const, wanted)) or None
    )


def _as_attribute(tensor: Tensor, constant: NodeProto) -> object:
    kind = constant.attribute[0].name
    if kind == "value":
        return tensor
    return (
        tuple(tensor.array().ravel().tolist())
        if kind.endswith("s")
        else tensor.array().item()
        if tensor.size == 1
        else None
    )


def _patterns(proto: NodeProto, operator: Operator, known: dict[str, Pattern], rule: str) -> dict[str, Pattern]:
    """A pattern for each output. The model's opset may have as an attribute what is an input here, or the reverse."""
    if operator.key == "Constant":
        return {proto.output[0]: _constant_pattern(proto)}
    formals = [*operator.input_index, *[""] * len(proto.input)][: len(proto.input)]
    parameters: dict[str, Pattern] = {}
    literal = operator.defaults | {a.name: _attribute(a) for a in proto.attribute if not a.ref_attr_name}
    for attribute in (a for a in proto.attribute if a.ref_attr_name):
        parameters[attribute.name] = var(f"@{attribute.ref_attr_name}")
        literal.pop(attribute.name, None)

    def spelled(node: Node, name: str) -> object:
        tensor = node.operand(name).const
        return node.attr(name) if tensor is None else tuple(tensor.array().ravel().tolist())

    def operand(node: Node, index: int) -> Value:
        given = node.attrs.get(formals[index])
        return node.input(index) if given is None else Value().hold(Tensor.of(np.array(given)))

    def find(value: Value, match: Match, output: int) -> Iterator[Found]:
        match.steps += 1
        if match.steps > _MOST_STEPS:
            raise FaultyRules([rule], f"the pattern of {rule} has too many ways to order its commutative operands")
        node = value.producer
        if node is None or node.outputs[output : output + 1] != [value]:
            return
        named = {*literal, *parameters, *formals}
        others = [
            name
            for name, given in node.attrs.items()
            if name not in named and given != node.operator.defaults.get(name)
        ]
        extra = [v for v in node.inputs[len(formals) :] if v and all(v is not node.operand(name) for name in named)]
        if (
            not others
            and not extra
            and all(_same_parameter(node, name, spelled(node, name), want) for name, want in literal.items())
        ):
            operands, found = [operand(node, i) for i in range(len(formals))], {n: spelled(node, n) for n in parameters}
            yield Found([node], operands, found)
            if len(operands) == 2 and node.op in SYMMETRIC and operands[0] is not operands[1]:
                yield Found([node], operands[::-1], found)

    operands = [known[name] for name in proto.input]
    label = f"{operator.op_type} with those attributes" if proto.attribute else operator.op_type
    return {
        name: View(label, [operator.key], partial(find, output=index), *operands, **parameters)
        for index, name in enumerate(proto.output)
        if name
    }


def _same_parameter(node: Node, name: str, found: object, wanted: object) -> bool:
    if found is None:
        return name not in node.operator.attribute_types and wanted == 0  # an older version lacks the switch
    if name in ("axis", "axes") and (rank := node.inputs[0].rank) and node.op not in VIEW:
        found, wanted = (np.asarray(axes) % rank for axes in (found, wanted))
    return _is_close(found, wanted)


def _build(function: FunctionProto, build: Builder, root: Node, bound: dict[str, Any]) -> Sequence[Value]:
    operators = [_operator(proto, function) for proto in function.node]
    for operator in operators:
        require(operator.domain or build.operator(operator.op_type).schema, f"this opset has no {operator.op_type}")
    values: dict[str, Any] = {"": ABSENT} | {name: bound[f"input {i}"] for i, name in enumerate(function.input)}
    for proto, operator in zip(function.node, operators, strict=True):
        if operator.key == "Constant":
            values[proto.output[0]] = _constant(proto, bound)
            continue
        attributes = {
            a.name: bound[f"@{a.ref_attr_name}"] if a.ref_attr_name else _attribute(a) for a in proto.attribute
        }
        operands = _typed_alike([values[name] for name in proto.input], operator)
        if any(operand is value for operand in operands for value in root.outputs if value):  # merged with the match
            name = function.name
            raise FaultyRules([name], f"rewriting never ends, because the replacement of {name} holds its own pattern")
        own = build.operator(operator.key if operator.domain else operator.op_type)
        for name, index in reversed(operator.input_index.items()):
            if name in own.attribute_types and index == len(operands) - 1:
                attributes[name] = np.asarray(operands.pop()).tolist()
        attributes = {name: v for name, v in operator.defaults.items() if own.defaults.get(name, v) != v} | attributes
        op = f"{operator.domain}::{operator.op_type}"
        results = build.multi(op, len(proto.output), *operands, **attributes)
        version = next((entry.version for entry in function.opset_import if entry.domain == operator.domain), 1)
        if operator.domain:
            build.graph.opsets[operator.domain] = max(version, build.graph.opsets[operator.domain])
        values.update(zip(proto.output, results, strict=True))
    return [value if isinstance(value := values[name], Value) else build.const(value) for name in function.output]


def _typed_alike(operands: list[Any], operator: Operator) -> list[Any]:
    """Text has no short way to write a float16, so a float constant takes the type of operands that must share it."""
    formals = operator.schema.inputs if operator.schema else []
    kinds = [formals[min(index, len(formals) - 1)].type_str if formals else "" for index in range(len(operands))]
    pairs = list(zip(kinds, operands, strict=True))
    types = {kind: v.dtype for kind, v in reversed(pairs) if isinstance(v, Value) and v.dtype in dtypes.FLOATS}
    return [
        v.astype(dtypes.to_numpy(types.get(kind, dtypes.FLOAT)))
        if isinstance(v, np.ndarray) and v.dtype.kind == "f"
        else v
        for kind, v in pairs
    ]
