"""The dnn module of OpenCV 4. It knows only floats, and fixes every shape as it loads a model."""

from graphlathe.targets.opencv import OpenCv


class OpenCv4(OpenCv):
    how_to_install = (
        "install Graphlathe with its extra opencv4, or set GRAPHLATHE_OPENCV4_PYTHON to a Python that has it"
    )


TARGET = OpenCv4("opencv4")
