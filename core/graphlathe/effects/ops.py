"""The ops, and their types."""

from collections.abc import Sequence

from graphlathe.analysis.fallback import UNTYPED, Typed
from graphlathe.analysis.infer import Inference
from graphlathe.ir import Graph, Model, Node, Shape, Value, dtypes, find_operator
from graphlathe.ops.effects import DOMAIN, VERSION, holds_effects

LOAD, ASSIGN, UPDATE_STATE, DEPEND, MAKE_TUPLE, GET_ITEM = (
    f"{DOMAIN}::{name}" for name in ("Load", "Assign", "UpdateState", "Depend", "MakeTuple", "TupleGetItem")
)
ARITY = {
    LOAD: (2, 2),
    ASSIGN: (3, 3),
    UPDATE_STATE: (1, None),
    DEPEND: (1, None),
    MAKE_TUPLE: (0, None),
    GET_ITEM: (1, 1),
}
"""The least and the most inputs. Each op has one output."""


def add_op(graph: Graph, op: str, inputs: Sequence[Value], position: int) -> Value:
    node = Node(find_operator(DOMAIN, op.rpartition(":")[2], graph.opsets.setdefault(DOMAIN, VERSION)), inputs, {})
    node.outputs, node.position = [Value("", node)], position
    graph.nodes[node] = None
    return node.output


def is_stateful(model: Model) -> bool:
    return any(DOMAIN in graph.opsets for graph in (model.graph, *model.functions.values())) and holds_effects(
        model.graph, model
    )


def remove_unread_plumbing(graph: Graph) -> None:
    while unread := [
        n for n in graph.nodes if n.op in (UPDATE_STATE, DEPEND, MAKE_TUPLE, GET_ITEM) and not n.output.users
    ]:
        graph.remove(unread)


class StatefulInference(Inference):
    """Only types pass through these ops, never contents, so that nothing after one is folded away."""

    def __init__(self, model: Model, trust_value_info: bool) -> None:
        super().__init__(model, trust_value_info)
        self.first_shapes: dict[Value, Shape | None] = {}

    def hide_shapes(self, states: Sequence[Value]) -> None:
        """An Assign may change a state's shape, so no rule may read dims from the state itself."""
        for state in states:
            self.first_shapes[state] = state.shape
            state.shape = state.const = state.items = None

    def _types(self, node: Node) -> Sequence[Typed]:
        if node.op == UPDATE_STATE:
            return [(dtypes.BOOL, (), None)]
        if node.op == LOAD:
            state, token = node.inputs
            shape = self.first_shapes.get(state, state.shape)
            if shape is None or token.producer is None:
                return [(state.dtype, shape, None)]
            return [(state.dtype, tuple(dim if isinstance(dim, int) else None for dim in shape), None)]
        if node.op in (ASSIGN, DEPEND, GET_ITEM):
            source = _item(node) if node.op == GET_ITEM else node.inputs[node.op == ASSIGN]
            return [(source.dtype, source.shape, source.container) if source else UNTYPED]
        return super()._types(node)


def _item(get: Node) -> Value | None:
    source = get.inputs[0]
    if inner := source.made_by(GET_ITEM):
        source = _item(inner) or source
    return maker.inputs[get.attrs["index"]] if (maker := source.made_by(MAKE_TUPLE)) else None
