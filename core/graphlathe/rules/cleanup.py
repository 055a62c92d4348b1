"""Outputs that nothing reads."""

from graphlathe.ir import Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.ops.traits import OPTIONAL_OUTPUTS
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet

rule = RuleSet()


@rule(*OPTIONAL_OUTPUTS)
def remove_unused_outputs(node: Node, build: Builder) -> list[Value] | None:
    """Optional outputs at the end that nothing reads are not computed"""
    count = max((index + 1 for index, value in enumerate(node.outputs) if value.users), default=0)
    if not 0 < count < len(node.outputs):
        raise Mismatch("its last output is read")
    if build.context.target.depends_on_unread_outputs(node):
        raise Mismatch("the runtime's results depend on the unread outputs")
    shorter = Node(node.operator, node.inputs, node.attrs)
    shorter.outputs = [Value("", shorter) if value else ABSENT for value in node.outputs[:count]]
    return list(build.insert(shorter))
