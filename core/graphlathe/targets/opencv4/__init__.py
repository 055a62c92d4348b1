"""The dnn module of OpenCV 4. It knows only floats, and fixes every shape as it loads a model."""

from graphlathe.ir import Node, dtypes
from graphlathe.targets.opencv import OpenCv


def _reads_a_boolean_constant(node: Node) -> str | None:
    has_one = any(value.const and value.dtype == dtypes.BOOL for value in node.inputs)
    return "OpenCV 4 cannot read a constant of booleans" if has_one else None


class OpenCv4(OpenCv):
    opsets = range(7, 13)
    """From 13 on, Unsqueeze and others take as inputs what it can only read from attributes."""
    needs_static_shapes = True
    quirks = OpenCv.quirks | {"*": [_reads_a_boolean_constant]}
    how_to_install = (
        "install Graphlathe with its extra opencv4, or set GRAPHLATHE_OPENCV4_PYTHON to a Python that has it"
    )


TARGET = OpenCv4("opencv4")
