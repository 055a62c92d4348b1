"""The whole numbers that an output can take by the graph's own word, such as a class among so many."""

from graphlathe.ir import Dim, Node, Value, dtypes
from graphlathe.ir.dim import product
from graphlathe.ops.parameters import axis_of, items_of
from graphlathe.ops.traits import SELECTS

Range = tuple[int, int]
_LONGEST_WALK = 32
_LABELS = ("classlabels_ints", "classlabels_int64s", "values_int64s")


def range_of(value: Value, reach: int = _LONGEST_WALK) -> Range | None:
    """The least and the most. None where that is up to the data."""
    if value.const and value.const.size and value.dtype in dtypes.NATIVE:
        numbers = value.const.array()
        return (int(numbers.min()), int(numbers.max())) if abs(numbers).max() < 2**63 else None
    if (items := items_of(value)) is not None:
        return _around([(item, item) for item in items.flat if isinstance(item, int)])
    if (node := value.producer) is None or not reach:
        return None
    if node.op in SELECTS or node.op in ("Cast", "Identity", "ReduceMax", "ReduceMin"):
        return range_of(node.inputs[0], reach - 1)
    if node.op in ("Concat", "Where"):
        return _around([range_of(operand, reach // 2) for operand in node.inputs[node.op == "Where" :]])
    if node.op in ("Add", "Mul", "Sub") and any(operand.const for operand in node.inputs):
        a, b = (range_of(operand, reach - 1) for operand in node.inputs)
        ends = [{"Add": x + y, "Mul": x * y, "Sub": x - y}[node.op] for x in a or () for y in b or ()]
        return _around([(end, end) for end in ends])
    labels = [label for name in _LABELS for label in node.attrs.get(name, ()) if value is node.output]
    places = _places(node, value)
    return (0, places - 1) if isinstance(places, int) else _around([(label, label) for label in labels])


def _around(ranges: list[Range | None]) -> Range | None:
    known = list(filter(None, ranges))
    return (min(low for low, _ in known), max(high for _, high in known)) if known else None


def _places(node: Node, value: Value) -> Dim | None:
    """If the value holds indices: among how many places."""
    dims, is_second = node.input(0).dims, value is not node.output
    if node.op in ("ArgMax", "ArgMin") or (node.op == "TopK" and is_second):
        return dims[axis] if dims and (axis := axis_of(node)) is not None else None
    if node.op == "NonZero":
        return max((dim for dim in dims if isinstance(dim, int)), default=None)
    if node.op == "NonMaxSuppression":
        return dims[1] if dims else None
    return product(dims) if dims and node.op == "MaxPool" and is_second else None
