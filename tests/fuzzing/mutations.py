"""Random graphs: a rule's own test case, chained to another, bent into a near miss, retyped or put in a body."""

import functools
import random
from contextlib import suppress

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fuzzing.drawing import random_options
from fuzzing.editing import IN_BFLOAT16, WITH_TUPLES, copied, in_bfloat16, names, set_options
from fuzzing.networks import random_network, random_text_network
from fuzzing.reference import first_run
from fuzzing.seeds import FIRST_OPEN_SEED, pick, pool

SWAPS = [
    "Add Sub Mul Div Min Max",
    "Relu Neg Abs Tanh Exp Sigmoid Erf Identity Floor Ceil Round",
    "ReduceSum ReduceMean ReduceMax",
    "And Or",
]
SWAPS = {op: group.split() for group in SWAPS for op in group.split()}


def _kind(proto, info):
    opsets = tuple((entry.domain, entry.version) for entry in proto.opset_import)
    return opsets, info.type.tensor_type.elem_type, len(info.type.tensor_type.shape.dim)


@functools.cache
def cases_that_take(kind, is_frozen):
    cases = pool(is_frozen=is_frozen).items()
    return {key: m for key, m in cases if m.graph.input and _kind(m, m.graph.input[0]) == kind}


def chain(proto, rng):
    output = proto.graph.output[0]
    others = cases_that_take(_kind(proto, output), rng.is_frozen)
    other = onnx.compose.add_prefix_graph(pick(others, rng).graph, f"p{len(proto.graph.node)}_")
    proto.graph.node.extend([helper.make_node("Identity", [output.name], [other.input[0].name]), *other.node])
    proto.graph.initializer.extend(other.initializer)
    proto.graph.input.extend(other.input[1:])
    output.CopyFrom(other.output[0])


def change_constant(proto, rng):
    tensor = rng.choice(proto.graph.initializer)
    array = numpy_helper.to_array(tensor).copy()
    choices = [0, 1, -1, 2, 3, -2, 0.5, -0.0, 6] if array.dtype.kind == "f" else [0, 1, -1, 2, 3, -2]
    if rng.random() < 0.25:
        array = array[None] if rng.random() < 0.5 else array.reshape(-1)[:1].reshape(array.shape[:0])
    else:
        array.reshape(-1)[slice(None) if rng.random() < 0.3 else rng.randrange(array.size)] = rng.choice(choices)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_attribute(proto, rng):
    attribute = rng.choice([a for node in proto.graph.node for a in node.attribute if a.name != "seed"])
    if attribute.name == "perm":
        attribute.ints[:] = rng.sample(list(attribute.ints), len(attribute.ints))
    elif attribute.ints:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.randint(
            0 if attribute.name in ("pads", "axes") else 1, 2
        )
    elif attribute.type == onnx.AttributeProto.INT:
        attribute.i = rng.choice(
            [1, 6, 7, 9, 10, 11] if attribute.name == "to" else [-1, 0, 1, 2] if attribute.name == "axis" else [0, 1]
        )


def change_op(proto, rng):
    node = rng.choice([node for node in proto.graph.node if node.op_type in SWAPS])
    node.op_type = rng.choice(SWAPS[node.op_type])


def rewire(proto, rng):
    index = rng.randrange(len(proto.graph.node))
    node = proto.graph.node[index]
    earlier = [i.name for i in proto.graph.input] + [
        name for n in proto.graph.node[:index] for name in n.output if name
    ]
    if rng.random() < 0.5:
        node.input[:] = node.input[::-1]
    else:
        node.input[rng.randrange(len(node.input))] = rng.choice(earlier)


def share(proto, rng):
    proto.graph.output.add(name=rng.choice(sorted(set(names(proto.graph)) - {o.name for o in proto.graph.output})))


def change_dim(proto, rng):
    dim = rng.choice(rng.choice(proto.graph.input).type.tensor_type.shape.dim)
    setattr(
        dim,
        *rng.choice([("dim_param", "N"), ("dim_param", "M"), ("dim_param", "Z"), ("dim_value", 1), ("dim_value", 3)]),
    )


def change_dtype(proto, rng):
    dtype = rng.choice([TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64])
    for info in proto.graph.input:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = dtype
    for tensor in proto.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(dtype))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_opset(proto, rng):
    proto.opset_import[0].version = rng.choice([8, 9, 11, 12, 13, 14, 17, 19, 21, 23])


def put_in_body(proto, rng):
    graph, tag = proto.graph, f"b{len(names(proto.graph))}_{rng.randrange(99)}"
    results = [onnx.ValueInfoProto(name=f"{tag}_in{k}") for k in range(len(graph.output))]
    nodes = [
        *graph.node,
        *(helper.make_node("Identity", [o.name], [r.name]) for o, r in zip(graph.output, results, strict=True)),
    ]
    body, outputs = helper.make_graph(nodes, tag, [], results), [f"{tag}_out{k}" for k in range(len(results))]
    graph.input.append(helper.make_tensor_value_info(tag, TensorProto.BOOL, []))
    del graph.node[:], graph.output[:]
    graph.node.append(helper.make_node("If", [tag], outputs, then_branch=body, else_branch=body))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def misdeclare_body(proto, rng):
    """Runtimes let a body declare a wrong size, and exporters do."""
    typed = onnx.shape_inference.infer_shapes(proto)
    body = rng.choice([a.g for node in typed.graph.node for a in node.attribute if a.HasField("g")])
    rng.choice(rng.choice(body.output).type.tensor_type.shape.dim).dim_value = rng.choice([1, 2, 7])
    del proto.graph.node[:]
    proto.graph.node.extend(typed.graph.node)


def _append(proto, op, *constants, **attributes):
    """Put the first output through one more op."""
    output, tag = proto.graph.output[0], f"s{len(proto.graph.node)}_{len(proto.graph.initializer)}"
    dtype = helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type)
    tensors = [numpy_helper.from_array(np.array(c).astype(dtype), f"{tag}_{k}") for k, c in enumerate(constants)]
    proto.graph.initializer.extend(tensors)
    proto.graph.node.append(helper.make_node(op, [output.name, *(t.name for t in tensors)], [tag], **attributes))
    output.name = tag


def end_in_step(proto, rng):
    for op in rng.choice([[], ["Mul"], ["Div", "Mul"], ["Mul", "Div"], ["Add", "Mul", "Sub"]]):
        _append(proto, op, rng.choice([3, 10, 255, 49, 0.1]))
    if (step := rng.choice(["Floor", "Ceil", "Round", "Cast"])) == "Cast":
        _append(proto, "Clip", -1e4, 1e4)  # or else the result is undefined
    _append(proto, step, **({"to": rng.choice([TensorProto.INT32, TensorProto.INT64])} if step == "Cast" else {}))


def start_from_integers(proto, rng):
    info = rng.choice([info for info in proto.graph.input if info.type.tensor_type.elem_type == TensorProto.FLOAT])
    proto.graph.node.insert(0, helper.make_node("Cast", [f"{info.name}_whole"], [info.name], to=TensorProto.FLOAT))
    info.name, info.type.tensor_type.elem_type = (
        f"{info.name}_whole",
        rng.choice([TensorProto.UINT8, TensorProto.INT64]),
    )


def make_tiny(proto, rng):
    _append(proto, "Mul", 1e-5)


def end_in_layer(proto, rng):
    """Its weight is large enough for int8. After many or narrow rows its result would be huge."""
    output = first_run(copied(proto))[1][0]
    shape = output.shape[-1], -(-1024 // output.shape[-1])
    if output.size // shape[0] * shape[1] <= 4096:
        _append(proto, "MatMul", np.random.default_rng(rng.randrange(99)).standard_normal(shape))


def add_state(proto, rng):
    graph, output = proto.graph, proto.graph.output[0]
    graph.input.append(helper.make_tensor_value_info("past", output.type.tensor_type.elem_type, [1]))
    graph.node.append(helper.make_node(rng.choice(["Add", "Mul"]), [output.name, "past"], ["with_past"]))
    graph.node.append(helper.make_node(rng.choice(["Neg", "Tanh", "Sigmoid"]), ["past"], ["present"]))
    output.name = "with_past"
    graph.output.add(name="present")


def expose_weight(proto, rng):
    tensor = rng.choice([tensor for tensor in proto.graph.initializer if tensor.data_type == TensorProto.FLOAT])
    proto.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def put_in_function(proto, rng):
    node = rng.choice([node for node in proto.graph.node if not any(a.HasField("g") for a in node.attribute)])
    inputs, name = list(dict.fromkeys(filter(None, node.input))), f"F{len(proto.functions)}"
    proto.functions.append(helper.make_function("local", name, inputs, node.output, [node], proto.opset_import))
    node.CopyFrom(helper.make_node(name, inputs, list(node.output), domain="local"))
    if len(proto.functions) == 1:
        proto.opset_import.add(domain="local", version=1)


MUTATIONS = [*[chain, change_constant] * 3, *[change_attribute, change_op, rewire] * 2]
MUTATIONS += [share, change_dim, change_dim, change_dtype, change_opset, change_opset, put_in_body]
MUTATIONS += [misdeclare_body, end_in_step, end_in_step, start_from_integers, make_tiny]
FOR_OPTIONS = [end_in_layer, add_state, expose_weight, put_in_function]
"""They give some options something to work on. Frozen seeds do without them."""
FOR_NETWORKS = [change_constant, change_op, change_opset, share, put_in_body, expose_weight, put_in_function]
"""None of them draws on the rule cases, so a network's seed keeps its graph too."""


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.is_frozen = seed < FIRST_OPEN_SEED


def is_network(seed):
    return seed >= FIRST_OPEN_SEED and seed % 20 == 3


def _mutated(proto, mutations, count, rng):
    for _ in range(count):
        mutant = copied(proto)
        with suppress(Exception), np.errstate(all="ignore"):  # the mutation may not fit this model
            rng.choice(mutations)(mutant, rng)
            first_run(mutant)
            proto = mutant
    return proto


def random_graph(seed):
    rng = Dice(seed)
    if is_network(seed) and rng.random() < 0.25:  # a mutation might let padding through, or hide the logits
        return random_text_network(rng)
    if is_network(seed):
        return _mutated(random_network(rng), FOR_NETWORKS, rng.randrange(2), rng)
    proto = copied(pick(pool(is_frozen=rng.is_frozen, is_large=seed % 100 == 99), rng))  # large ones are slow
    proto = _mutated(proto, MUTATIONS, rng.randint(1, 6), rng)
    return proto if rng.is_frozen else _mutated(proto, FOR_OPTIONS, rng.choice([0, 0, 0, 0, 1, 2]), rng)


def random_model(seed):
    """A graph with its options."""
    proto = random_graph(seed)
    if seed % 25 == 7:
        proto.doc_string = WITH_TUPLES
        return proto
    if seed >= FIRST_OPEN_SEED and seed % 20 == 11:
        with suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):  # an op may lack the type
            onnx.checker.check_model(in_bfloat16(proto), full_check=True)
            proto.doc_string = IN_BFLOAT16
    set_options(proto, random_options(proto, seed))
    return proto
