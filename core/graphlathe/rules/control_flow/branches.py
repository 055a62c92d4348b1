"""If: deciding it ahead, and dropping outputs."""

from graphlathe.analysis.control_flow import pass_facts
from graphlathe.analysis.infer import Inference
from graphlathe.ir import Graph, Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.bodies import drop_outputs, outer_value
from graphlathe.ops.parameters import scalar
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require
from graphlathe.rewrite.splicing import inline, rebuild

rule = RuleSet()
_FURTHEST_FAILURE = 8
_MUST_RUN = "it holds a kept value, or an unknown op"


@rule("If")
def inline_decided_if(node: Node, build: Builder) -> list[Value] | None:
    """If(true, a, b) = a, also where symbolic shapes decide the condition"""
    condition = scalar(node.inputs[0])
    if condition is None:
        raise Mismatch("its condition is not known ahead")
    taken, other = (node.attrs[name] for name in ("then_branch", "else_branch")[:: 1 if condition else -1])
    if any(graph.kept for graph in other.with_bodies()):
        raise Mismatch("the other branch holds a kept value")
    return inline(taken, (), node.captured, build)


def _leads_to_failure(node: Node, branch: Graph, build: Builder) -> bool:
    """Whether one of the next few nodes cannot take the ranks of the branch's results."""
    values, pending = dict(zip(node.outputs, (end.value for end in branch.outputs), strict=True)), [node]
    for maker in pending:
        for reader in (user for value in maker.outputs for user in value.users if user not in pending):
            if len(pending) > _FURTHEST_FAILURE or reader.bodies or reader.is_broken or not reader.operator.is_standard:
                continue
            pending.append(reader)
            trial = Node(
                reader.operator,
                [value and _stand_in(values.get(value, value)) for value in reader.inputs],
                reader.attrs,
            )
            trial.outputs = [Value("", trial) for _ in reader.outputs]
            Inference(build.context.model).node(trial)
            if trial.is_broken and not (reader.op == "Gemm" and trial.inputs[0].rank == 1):  # onnxruntime takes that
                return True
            values.update(zip(reader.outputs, trial.outputs, strict=True))
    return False


def _stand_in(value: Value) -> Value:
    pass_facts(value, copy := Value())
    return copy


@rule("If")
def inline_only_viable_branch(node: Node, build: Builder) -> list[Value] | None:
    """If(c, a, b) = a, if what follows fails on the rank that b gives"""
    require(any(value.shape is None for value in node.outputs), "its branches give the same ranks")
    require(build.may_drop(node), _MUST_RUN)
    viable = [branch for branch in node.bodies if not _leads_to_failure(node, branch, build)]
    require(len(viable) == 1, "what follows takes the ranks of both branches, or of neither")
    return inline(viable[0], (), node.captured, build)


@rule("If")
def remove_if_outputs(node: Node, build: Builder) -> list[Value] | None:
    """An If has no output that is unread, or that both branches take from the same outer value"""
    results: dict[Value, Value] = {}
    gone = []
    for index, output in enumerate(node.outputs):
        sources = {outer_value(node, body, body.outputs[index].value) for body in node.bodies}
        if not output.users or (len(sources) == 1 and ABSENT not in sources):
            results[output] = sources.pop() if output.users else ABSENT
            gone.append(index)
    left = [output for index, output in enumerate(node.outputs) if index not in gone]
    require(gone, "each output is read, and depends on the branch")
    require(left or build.may_drop(node), _MUST_RUN)
    if left:
        for body in node.bodies:
            drop_outputs(body, [body.outputs[index] for index in gone], build)
        results |= rebuild(node, node.operands, node.captured, left, build)
    return [results[output] for output in node.outputs]
