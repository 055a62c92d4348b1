"""Making a failing model as small as it gets."""

import re

from fuzzing.editing import copied, names, options_of, out_of_bodies, set_options, with_outputs, without_dead_code
from fuzzing.judge import fault_in


def shrunk(proto, fault):
    """The fault must stay of its kind, since a smaller model may lack a value that an option names."""
    for name in sorted(options_of(proto).keys() - {"validation"}):
        set_options(candidate := copied(proto), {key: v for key, v in options_of(proto).items() if key != name})
        proto = candidate if _kind(fault_in(candidate)) == _kind(fault) else proto
    return _with_fewer_nodes(proto, _kind(fault))


def _kind(fault):
    return fault and re.sub(r"'[^']*'|\d+", "", fault).split()[:6]


def _with_fewer_nodes(proto, kind):
    for candidate in map(without_dead_code, _simpler(proto)):
        if _size(candidate) < _size(proto) and _kind(fault_in(candidate)) == kind:
            return _with_fewer_nodes(candidate, kind)
    return proto


def _size(proto):
    return sum(node.ByteSize() for node in proto.graph.node if any(a.HasField("g") for a in node.attribute)), len(
        proto.graph.node
    )


def _simpler(proto):
    """Without its bodies, with one earlier output, or with a node passed by."""
    yield out_of_bodies(proto)
    for name in names(proto.graph):
        yield with_outputs(proto, [name])
    for index, node in enumerate(proto.graph.node):
        if node.input and len(node.output) == 1:
            candidate = copied(proto)
            for reader in candidate.graph.node[index + 1 :]:
                reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
            yield candidate
