"""Random graphs: a rule's own test case, chained to another, bent into a near miss, retyped or put in a body."""

import functools
import random
import runpy
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fuzzing.editing import WITH_TUPLES, copied, names
from fuzzing.reference import results_of

SWAPS = [
    "Add Sub Mul Div Min Max",
    "Relu Neg Abs Tanh Exp Sigmoid Erf Identity",
    "ReduceSum ReduceMean ReduceMax",
    "And Or",
]
SWAPS = {op: group.split() for group in SWAPS for op in group.split()}


@functools.cache
def all_patterns():
    files = sorted(Path(__file__).parents[1].glob("rules/test_*.py"))
    models = [case.model() for file in files for case in runpy.run_path(str(file)).get("CASES", ())]
    return [m for m in models if all(info.type.tensor_type.elem_type for info in m.graph.input)]


@functools.cache
def patterns(*, large=False):
    return [m for m in all_patterns() if (m.ByteSize() >= 300_000) == large]


def chain(proto, rng):
    def kind(info):
        return info.type.tensor_type.elem_type, len(info.type.tensor_type.shape.dim)

    output = proto.graph.output[0]
    others = [
        m
        for m in patterns()
        if m.opset_import == proto.opset_import and m.graph.input and kind(m.graph.input[0]) == kind(output)
    ]
    other = onnx.compose.add_prefix_graph(rng.choice(others).graph, f"p{len(proto.graph.node)}_")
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


MUTATIONS = [*[chain, change_constant] * 3, *[change_attribute, change_op, rewire] * 2]
MUTATIONS += [share, change_dim, change_dim, change_dtype, change_opset, change_opset, put_in_body]


def random_model(seed):
    rng = random.Random(seed)
    proto = copied(rng.choice(patterns(large=seed % 100 == 99)))  # those are slow
    for _ in range(rng.randint(1, 6)):
        mutant = copied(proto)
        try:
            with np.errstate(all="ignore"):
                rng.choice(MUTATIONS)(mutant, rng)
            results_of(mutant)
        except Exception:  # the mutation does not fit this model
            continue
        proto = mutant
    proto.doc_string = WITH_TUPLES if seed % 25 == 7 else ""
    return proto
