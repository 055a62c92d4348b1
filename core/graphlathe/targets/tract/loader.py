"""tract, as the host process calls it. It makes a plan for each set of input shapes."""

from collections.abc import Callable
from functools import cache
from typing import Any


def version(_: str) -> str:
    import tract

    return str(tract.version())


def _fact(array: Any) -> str:
    kind = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{array.dtype.itemsize * 8}"
    return ",".join([*map(str, array.shape), kind])


def load(path: str, inputs: list[str], outputs: list[str], threads: int) -> Callable[[dict[str, Any]], list[Any]]:
    import tract

    @cache
    def plan(*facts: str) -> Any:
        model = tract.onnx().load(path)
        for index, fact in enumerate(facts):
            model.set_input_fact(index, fact)
        for index in range(len(outputs)):
            model.set_output_fact(index, None)  # its dim names would clash with the sizes
        return model.into_model().into_runnable()

    def run(feed: dict[str, Any]) -> list[Any]:
        arrays = [feed[name] for name in inputs]
        return [tensor.to_numpy() for tensor in plan(*map(_fact, arrays)).run(arrays)]

    return run
