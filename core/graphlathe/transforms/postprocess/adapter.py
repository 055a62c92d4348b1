"""The same steps in numpy, which validation holds the nodes against."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ValueInfoProto

from graphlathe.contract import Adapter, scores_behind
from graphlathe.errors import CannotConvert
from graphlathe.ir import Array, dtypes
from graphlathe.runtime import Feed
from graphlathe.transforms.postprocess.stages import Stage

_OPS = {"argmax": "ArgMax", "sigmoid": "Sigmoid", "softmax": "Softmax"}


class Postprocessed(Adapter):
    def __init__(self, stages: Mapping[str, Sequence[Stage]]) -> None:
        self.stages = stages
        self.remade = {name: _OPS.get(own[-1].kind, "") for name, own in stages.items()}

    def expected(self, feed: Feed, values: Feed) -> Feed:
        values = dict(values)
        for name, stages in self.stages.items():
            dtype, array = values[name].dtype, values[name].astype(np.float64)
            for stage in stages:
                if stage.kind == "argmax":
                    values[scores_behind(name)] = np.moveaxis(array, stage.axis, -1).astype(dtype)
                with np.errstate(all="ignore"):
                    array = _computed(stage, array, feed, name)
            values[name] = array.astype(np.int64 if stages[-1].kind == "argmax" else dtype)
        return values

    def declared(self, info: ValueInfoProto) -> None:
        tensor = info.type.tensor_type
        for stage in self.stages.get(info.name, ()):
            if stage.drops_its_axis and len(tensor.shape.dim) == stage.rank:
                del tensor.shape.dim[stage.axis]
            if stage.kind == "argmax":
                tensor.elem_type = dtypes.INT64


def _computed(stage: Stage, x: Array, feed: Feed, name: str) -> Array:
    match stage.kind:
        case "softmax":
            powers: Array = np.exp(x - x.max(stage.axis, keepdims=True, initial=-np.inf))
            return np.asarray(powers / powers.sum(stage.axis, keepdims=True))
        case "sigmoid":
            return np.asarray(1 / (1 + np.exp(-x)))
        case "argmax":
            return np.asarray(x.argmax(stage.axis))
        case "l2":
            norm = np.linalg.norm(x, axis=stage.axis, keepdims=True)
            return np.where(norm == 0, 0, x / norm)
        case "first_token":
            return np.asarray(x.take(0, stage.axis))
    mask = np.ones(x.shape[:2]) if stage.mask is None else feed[stage.mask].astype(np.float64)
    if mask.shape != x.shape[:2]:
        raise CannotConvert(
            f"postprocess: mean_pool needs an entry of {stage.mask!r} for each token of {name!r}, "
            f"but their shapes were {list(mask.shape)} and {list(x.shape)}"
        )
    return np.asarray((x * mask[..., None]).sum(1) / np.maximum(mask.sum(1, keepdims=True), 1))
