"""OpenCV's dnn module, as the host process calls it. It serves both major versions."""

from collections.abc import Callable
from typing import Any


def version(target: str) -> str:
    import cv2

    if cv2.__version__.startswith("4.") != (target == "opencv4"):
        raise ImportError(f"the OpenCV that is installed is {cv2.__version__}")
    return str(cv2.__version__)


def load(path: str, inputs: list[str], outputs: list[str], threads: int) -> Callable[[dict[str, Any]], list[Any]]:
    import cv2

    cv2.setNumThreads(threads)
    network = cv2.dnn.readNetFromONNX(path)

    def run(feed: dict[str, Any]) -> list[Any]:
        for name, array in feed.items():
            # The bindings take the last of three axes for the channels of a picture.
            network.setInput(cv2.Mat(array, wrap_channels=False) if array.ndim == 3 else array, name)
        return list(network.forward(outputs))

    return run
