"""Making a failing model as small as it gets."""

from fuzzing.editing import copied, names, out_of_bodies, with_outputs, without_dead_code
from fuzzing.judge import fault_in


def shrunk(proto):
    for candidate in map(without_dead_code, _simpler(proto)):
        if _size(candidate) < _size(proto) and fault_in(candidate):
            return shrunk(candidate)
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
