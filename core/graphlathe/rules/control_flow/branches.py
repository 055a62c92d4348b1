"""If: deciding it ahead, and dropping outputs."""

from graphlathe.analysis.control_flow import pass_facts
from graphlathe.analysis.infer import Inference
from graphlathe.analysis.purity import holds_kept_values
from graphlathe.ir import Graph, Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.bodies import drop_outputs, outer_value
from graphlathe.ops.parameters import scalar
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import RuleSet
from graphlathe.rewrite.splicing import inline, rebuild

rule = RuleSet()
_FURTHEST_FAILURE = 8


@rule("If")
def inline_decided_if(node: Node, build: Builder) -> list[Value] | None:
    """If(true, a, b) = a, also where symbolic shapes decide the condition"""
    condition = scalar(node.inputs[0])
    if condition is None:
        return None
    taken, other = (node.attrs[name] for name in ("then_branch", "else_branch")[:: 1 if condition else -1])
    if any(graph.kept for graph in other.with_bodies()):
        return None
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
    if all(value.shape is not None for value in node.outputs) or holds_kept_values(node):
        return None
    viable = [branch for branch in node.bodies if not _leads_to_failure(node, branch, build)]
    return inline(viable[0], (), node.captured, build) if len(viable) == 1 and build.may_drop(node) else None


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
    if not gone or (not left and not build.may_drop(node)):
        return None
    if left:
        for body in node.bodies:
            drop_outputs(body, [body.outputs[index] for index in gone], build)
        results |= rebuild(node, node.operands, node.captured, left, build)
    return [results[output] for output in node.outputs]
