"""If: deciding it ahead, and dropping outputs."""

from graphlathe.ir import Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.bodies import drop_outputs, outer_value
from graphlathe.ops.parameters import scalar
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import RuleSet
from graphlathe.rewrite.splicing import inline, rebuild

rule = RuleSet()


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
