"""The dnn module of OpenCV 4. It knows only floats, and fixes every shape as it loads a model."""

from graphlathe.targets.opencv import OpenCv


class OpenCv4(OpenCv):
    opsets = range(7, 13)
    """From 13 on, Unsqueeze and others take as inputs what it can only read from attributes."""
    needs_static_shapes = True
    how_to_install = (
        "install Graphlathe with its extra opencv4, or set GRAPHLATHE_OPENCV4_PYTHON to a Python that has it"
    )


TARGET = OpenCv4("opencv4")
