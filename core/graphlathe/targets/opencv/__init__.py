"""The dnn module of OpenCV 5."""

from pathlib import Path

from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed


class OpenCv(Listed):
    title = "OpenCV"
    how_to_install = "install Graphlathe with its extra opencv"

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = OpenCv("opencv")
