"""Running a whole region of the graph in another layout, so that the Transposes around it cancel."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphlathe.analysis.layout import Move, Reordered, data_of, moved
from graphlathe.analysis.sensitivity import forbids_rounding
from graphlathe.ir import Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.order import dependencies_first
from graphlathe.matching.views import can_reshape, inverse, transposed
from graphlathe.ops.parameters import axis_of, perm_of, reduced_axes
from graphlathe.ops.traits import ANY_LAYOUT, ELEMENTWISE, QUANTIZATION_MARK, REDUCTION, ROUNDS_BY_LAYOUT, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.insertion import freed_bytes
from graphlathe.rewrite.rule import Mismatch, require

_LARGEST_REGION = 64
_LONGEST_SEARCH = 16
Perm = list[int]


@dataclass
class _Region:
    may_round: bool
    is_bold: bool
    """Whether it takes in the nodes that change the rank, or that like their last axis."""
    moves: dict[Node, Move] = field(default_factory=dict)
    perms: dict[Value, Perm] = field(default_factory=dict)
    """How each value that its nodes compute, or read as data, will be transposed."""

    def grow(self, start: Node, perm: Perm | None, result_perm: Perm | None) -> bool:
        """From a node of which either is given. Returns whether that gave a small region."""
        pending = [(start, perm, result_perm)]
        while pending and len(self.moves) <= _LARGEST_REGION:
            node, perm, result_perm = pending.pop()
            if node in self.moves or not (move := self._move(node, perm, result_perm)):
                continue
            data = [value for value in data_of(node) if (value.producer or not value.const) and not _is_single(value)]
            results = [value for value in node.outputs if value]
            claims = dict.fromkeys(data, move.perm) | dict.fromkeys(results, move.result_perm)
            if any(self.perms.get(value, claim) != claim for value, claim in claims.items()):
                continue
            self.moves[node] = move
            self.perms |= claims
            rank = len(move.perm)
            pending += [(v.producer, None, move.perm) for v in data_of(node) if v.producer and v.rank == rank]
            for value in results if move.result_perm != sorted(move.result_perm) else ():
                readers = (user for user in value.users if user.op in ANY_LAYOUT and value in data_of(user))
                pending += [(user, move.result_perm, None) for user in readers]
        return 0 < len(self.moves) <= _LARGEST_REGION

    def _move(self, node: Node, perm: Perm | None, result_perm: Perm | None) -> Move | None:
        if node.op not in ANY_LAYOUT or (_rounds(node) and not self.may_round):
            return None
        if perm is None:
            perm = perm_before(node) if _changes_rank(node) else result_perm
        flips = (perm_of(user) for user in node.output.users if user.op == "Transpose")
        move = moved(node, perm, result_perm or next(flips, None)) if perm and perm != sorted(perm) else None
        if move is None or result_perm not in (None, move.result_perm) or _hides_a_normalization(node, move.perm):
            return None
        return move if self.is_bold or not _is_bold(node, move) else None


def perm_before(node: Node) -> Perm | None:
    """The inverse of the nearest Transpose from which the node's data comes."""
    pending = [node.inputs[0]]
    for _ in range(_LONGEST_SEARCH):
        if not pending or len(node.inputs[0].dims) < 2:
            break
        maker = pending.pop(0).producer
        if maker and maker.op == "Transpose" and (perm := perm_of(maker)):
            return inverse(perm)
        if maker and maker.op in ANY_LAYOUT:
            pending += [value for value in data_of(maker) if value.rank == node.inputs[0].rank]
    return None


def cancel_across(root: Node, build: Builder, *, may_round: bool) -> list[Value] | None:
    """The region ends at the root, which is a Transpose, or else a node that may leave nothing to transpose."""
    is_flip = root.op == "Transpose"
    perm, start = (perm_of(root), root.inputs[0].producer) if is_flip else (perm_before(root), root)
    if perm is None or start is None:
        return None
    seed = (None, perm) if is_flip else (perm, None)
    region = _Region(may_round, is_bold=True)
    try:
        _check(region, region.grow(start, *seed), build)
    except Mismatch:
        if not any(_is_bold(*entry) for entry in region.moves.items()):
            raise
        region = _Region(may_round, is_bold=False)
        if not region.grow(start, *seed):
            raise
        _check(region, True, build)
    _rebuild(region, build)
    return [build.also_replaced.get(root.output, ABSENT)]


def _entries(region: _Region) -> dict[tuple[Value, tuple[int, ...]], Perm]:
    return {
        (value, tuple(move.perm)): move.perm
        for node, move in region.moves.items()
        for value in data_of(node)
        if value.producer not in region.moves
    }


def _results(region: _Region) -> Iterator[Value]:
    return (value for node in region.moves for value in node.outputs if value)


def _check(region: _Region, is_small: bool, build: Builder) -> None:
    require(is_small, "no small region of ops that work in any layout precedes it")
    moves, entries = region.moves, _entries(region)
    if any((flip := value.made_by("Transpose")) and flip.inputs[0].producer in moves for value, _ in entries):
        raise Mismatch("the region meets itself in another layout, so a Transpose stays")
    costs = [_entry_cost(value, region, perm, build) for (value, _), perm in entries.items()]
    require(None not in costs, "an operand has fewer axes, or is a weight with other readers")
    gathers = sum(isinstance(each, Reordered) for move in moves.values() for each in move.parameters.values())
    added = sum(filter(None, costs)) + gathers + sum(_exit_cost(value, region) for value in _results(region))
    require(added < 0, "it would take as many Transposes as it saves")
    if any(cost and cost > 0 for cost in costs) or any(_needs_transpose(value, region) for value in _results(region)):
        if any(node.op in QUANTIZATION_MARK for node in moves):
            raise Mismatch("a new Transpose could come between a quantizer and its op")
        if any(_leaves_last_axis(node, move.perm) for node, move in moves.items()):
            raise Mismatch("a Softmax would leave the last axis, where it is fast, and a Transpose would stay")
    if any(map(_rounds, moves)) and any(map(forbids_rounding, _results(region))):
        raise Mismatch("the last bits may change, and reach a quantizer or a step")


def _rebuild(region: _Region, build: Builder) -> None:
    # An entry may be computed from an exit. That is no cycle, as each new node reads only what its old one did.
    entered = {key: _enter(key[0], perm, build) for key, perm in _entries(region).items()}
    new: dict[Value, Value] = {}
    outside = {value for node in region.moves for value in node.inputs if value.producer not in region.moves}
    for node in dependencies_first(region.moves, outside):
        move = region.moves[node]
        data = [new.get(value) or entered[value, tuple(move.perm)] for value in data_of(node)]
        parameters = {
            name: build.op("Gather", *each) if isinstance(each, Reordered) else each
            for name, each in move.parameters.items()
        }
        new.update(zip(node.outputs, build.remake(node, *data, **parameters), strict=True))
    for value in _results(region):
        perm = region.perms[value]
        # Transposes that read an exit merge at once, or they would look like a gain to the next region.
        for user in value.users:
            if user.op == "Transpose" and (second := perm_of(user)):
                build.also_replaced[user.output] = transposed(build, new[value], [perm.index(axis) for axis in second])
        if _old_readers(value, region):
            build.also_replaced[value] = transposed(build, new[value], inverse(perm))


def _rounds(node: Node) -> bool:
    return node.op in ROUNDS_BY_LAYOUT and node.attr("mode") != "nearest"


def _changes_rank(node: Node) -> bool:
    return node.op not in ELEMENTWISE and node.inputs[0].rank != node.output.rank


def _is_bold(node: Node, move: Move) -> bool:
    return _changes_rank(node) or _leaves_last_axis(node, move.perm)


def _leaves_last_axis(node: Node, perm: Perm) -> bool:
    return node.op in ("Softmax", "LogSoftmax") and axis_of(node) != perm[-1]


def _hides_a_normalization(node: Node, perm: Perm) -> bool:
    """Runtimes fuse a LayerNormalization only over the last axes."""
    axes = (reduced_axes(node) or ()) if node.op in REDUCTION and node.attr("keepdims") else ()
    return len(perm) - 1 in axes and perm[-1] not in axes and any(user.op in ELEMENTWISE for user in node.output.users)


def _old_readers(value: Value, region: _Region) -> list[Node]:
    """Those that need it as it was, which may be nodes of the region that take it as a parameter."""

    def takes_it_as_data(user: Node) -> bool:
        return user in region.moves and value.users[user] == data_of(user).count(value)

    return [user for user in value.users if user.op != "Transpose" and not takes_it_as_data(user)]


def _needs_transpose(value: Value, region: _Region) -> bool:
    perm, readers = region.perms[value], _old_readers(value, region)
    if not readers or perm == sorted(perm):
        return False
    shape = tuple(value.dims[axis] for axis in perm)
    views_merge = all(user.op in VIEW and can_reshape(shape, user.output.shape) for user in readers)
    return not (views_merge and _moves_only_ones(value, perm))


def _moves_only_ones(value: Value, perm: Perm) -> bool:
    longer = [axis for axis in perm if value.dims[axis] != 1]
    return longer == sorted(longer)


def _is_single(value: Value) -> bool:
    return value.shape is not None and all(dim == 1 for dim in value.shape)


def _entry_cost(value: Value, region: _Region, perm: Perm, build: Builder) -> int | None:
    """How many more Transposes it takes to have an input of the region in the new layout."""
    if _is_single(value):
        return 0
    if value.const:
        return 0 if value.const.size < build.fold_limit or freed_bytes([value], region.moves) else None
    if value.rank != len(perm):
        return None
    inner = value.made_by("Transpose")
    if inner is None:  # a view that is transposed around its ones is still one view
        is_view = value.made_for_one_by(*VIEW) and _moves_only_ones(value, perm)
        return int(not (is_view and can_reshape(value.maker.inputs[0].shape, tuple(value.dims[axis] for axis in perm))))
    goes = not _old_readers(value, region) and all(user in region.moves for user in value.users)
    return (perm_of(inner) != inverse(perm)) - goes


def _exit_cost(value: Value, region: _Region) -> int:
    cancelled = sum(user.op == "Transpose" and perm_of(user) == region.perms[value] for user in value.users)
    return _needs_transpose(value, region) - cancelled


def _enter(value: Value, perm: Perm, build: Builder) -> Value:
    if _is_single(value):
        return value
    if tensor := value.const:
        return build.const(
            tensor.array().reshape((1,) * (len(perm) - len(tensor.shape)) + tensor.shape).transpose(perm)
        )
    if (inner := value.made_by("Transpose")) and (first := perm_of(inner)):
        return transposed(build, inner.inputs[0], [first[axis] for axis in perm])
    return transposed(build, value, perm)
