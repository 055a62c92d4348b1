"""Random graphs: a rule's own test case, chained to another, bent into a near miss, retyped or put in a body."""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fuzzing.editing import WITH_TUPLES, copied, names, set_options
from fuzzing.reference import results_of
from fuzzing.seeds import FIRST_OPEN_SEED, pick, pool

SWAPS = [
    "Add Sub Mul Div Min Max",
    "Relu Neg Abs Tanh Exp Sigmoid Erf Identity Floor Ceil Round",
    "ReduceSum ReduceMean ReduceMax",
    "And Or",
]
SWAPS = {op: group.split() for group in SWAPS for op in group.split()}


def chain(proto, rng):
    def kind(info):
        return info.type.tensor_type.elem_type, len(info.type.tensor_type.shape.dim)

    output = proto.graph.output[0]
    others = {
        key: m
        for key, m in pool(is_frozen=rng.is_frozen).items()
        if m.opset_import == proto.opset_import and m.graph.input and kind(m.graph.input[0]) == kind(output)
    }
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


MUTATIONS = [*[chain, change_constant] * 3, *[change_attribute, change_op, rewire] * 2]
MUTATIONS += [share, change_dim, change_dim, change_dtype, change_opset, change_opset, put_in_body]
MUTATIONS += [misdeclare_body, end_in_step, end_in_step, start_from_integers, make_tiny]


def random_options(proto, rng):
    kind, values = rng.randrange(20), names(proto.graph)
    if kind < 4:
        return {"exact": True}
    if kind < 7:
        return {"opset": rng.choice([9, 11, 12, 13, 14, 17, 18, 20, 21, 23])}
    if kind == 7:
        return {"precision": rng.choice(["fp16", "fp16", "fp32"]), "validation": "auto"}
    if kind < 10 and len(values) > 1:
        border, result = (values[index] for index in sorted(rng.sample(range(len(values)), 2)))
        return {"outputs": [result]} | ({"inputs": [*(i.name for i in proto.graph.input), border]} if kind == 9 else {})
    return {}


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.is_frozen = seed < FIRST_OPEN_SEED


def random_model(seed):
    rng = Dice(seed)
    proto = copied(pick(pool(is_frozen=rng.is_frozen, is_large=seed % 100 == 99), rng))  # large ones are slow
    for _ in range(rng.randint(1, 6)):
        mutant = copied(proto)
        try:
            with np.errstate(all="ignore"):
                rng.choice(MUTATIONS)(mutant, rng)
            results_of(mutant)
        except Exception:  # the mutation does not fit this model
            continue
        proto = mutant
    if seed % 25 == 7:
        proto.doc_string = WITH_TUPLES
    else:
        set_options(proto, random_options(proto, rng))
    return proto
