"""Building views. A reshape is right at every size, 0 and 1 included, without computing its target."""

from graphlathe.ir import Shape, Value
from graphlathe.ir.dim import at_least, product
from graphlathe.rewrite.builder import Builder


def constant_target(before: Shape | None, after: Shape) -> list[int] | None:
    """A Reshape target in which 0 copies a dim and -1 takes the rest."""
    target = []
    for axis, dim in enumerate(after):
        is_copy = before is not None and axis < len(before) and before[axis] == dim
        target.append(dim if isinstance(dim, int) and dim > 0 else 0 if is_copy else -1)
    others = [dim for dim, entry in zip(after, target, strict=True) if entry != -1]
    if -1 in target and (target.count(-1) > 1 or not all(at_least(dim, 1) for dim in others)):
        return None  # next to an empty axis, -1 could be anything
    return target


def inserted_ones(shorter: Shape, longer: Shape) -> list[int] | None:
    """The axes of size 1 by which alone one shape is longer than another."""
    axes, matched = [], 0
    for axis, dim in enumerate(longer):
        if matched < len(shorter) and dim == shorter[matched]:
            matched += 1
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return axes if matched == len(shorter) else None


def reshape_plan(before: Shape | None, after: Shape | None) -> tuple[str, dict[str, object]] | None:
    """The one op, with constant parameters, that turns one shape into another."""
    if after is None:
        return None
    if before is not None:
        if axes := inserted_ones(before, after):
            return "Unsqueeze", {"axes": axes}
        if axes := inserted_ones(after, before):
            return "Squeeze", {"axes": axes}
    if (target := constant_target(before, after)) is not None:
        return "Reshape", {"shape": target}
    for axis in range(len(before) + 1) if before is not None and len(after) == 2 else ():
        if before is not None and (product(before[:axis]), product(before[axis:])) == after:
            return "Flatten", {"axis": axis}
    return None


def can_reshape(before: Shape | None, after: Shape | None) -> bool:
    return (after is not None and before == after) or reshape_plan(before, after) is not None


def reshaped(build: Builder, x: Value, shape: Shape | None) -> Value | None:
    if shape is not None and x.shape == shape:
        return x
    plan = reshape_plan(x.shape, shape)
    if plan is None or not (build.can(plan[0], x.dtype) or (not x.dtype and plan[0] != "Flatten")):
        return None
    return build.op(plan[0], x, **plan[1])


def transposed(build: Builder, x: Value, perm: list[int]) -> Value:
    return x if perm == sorted(perm) else build.op("Transpose", x, perm=perm)


def inverse(perm: list[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def merged_axes(before: Shape, after: Shape) -> list[list[int]] | None:
    """For a view that only merges neighbouring axes: the axes that each of its own is made of."""
    groups, axis = [], 0
    for index, dim in enumerate(after):
        ends = [end for end in range(axis + 1, len(before) + 1) if product(before[axis:end]) == dim]
        if not ends:
            return None
        groups.append(list(range(axis, axis := ends[-1 if index == len(after) - 1 else 0])))
    return groups if axis == len(before) else None
