"""One request to the optimizer, with what the original computes. It knows how options change a result's interface."""

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from fuzzing.editing import (
    IN_BFLOAT16,
    WITH_TUPLES,
    in_bfloat16,
    options_of,
    through_tuples,
    widened,
    with_outputs,
)
from fuzzing.processing import PROCESSING, processed
from fuzzing.reference import feeds_for, first_run, results_of
from graphs import optimize

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def cast(array, dtype):
    """bfloat16 travels as float32."""
    with np.errstate(all="ignore"):
        return array.astype(dtype).astype(np.float32) if dtype == BFLOAT16 else array.astype(dtype)


def fits(array, dtype):
    """A float may be rounded, but must not overflow."""
    kept = cast(array, dtype)
    return bool((np.isfinite(kept) == np.isfinite(array) if array.dtype.kind == "f" else kept == array).all())


def is_finite(feed):
    return all(np.isfinite(array).all() for array in feed.values() if array.dtype.kind == "f")


def case_of(proto):
    """None if the original does not run, or not alike twice."""
    try:
        return Case(proto)
    except Exception:
        return None


class Case:
    def __init__(self, proto):
        self.options = options = {"validation": "off"} | options_of(proto)
        self.is_bfloat16 = proto.doc_string == IN_BFLOAT16
        self.new_names, self.state = options.get("rename", {}), options.get("state", {})
        self.new_types = {
            name: helper.tensor_dtype_to_np_dtype(getattr(TensorProto, spelled.upper()))
            for name, spelled in options.get("io_types", {}).items()
        }
        if self.is_bfloat16 or options.keys() & {"outputs", *PROCESSING}:
            first_run(proto)  # which gives its outputs their types
        self.plain = self.source = proto
        """The original as onnxruntime runs it, with any processing around it, and as the optimizer gets it."""
        if self.is_bfloat16:
            self.source = in_bfloat16(proto)
            self.plain = widened(self.source)
        self.plain = processed(self.plain, options)
        borders = [name for name in options.get("inputs", ()) if all(name != i.name for i in proto.graph.input)]
        self.reference = (
            with_outputs(self.plain, [*options["outputs"], *borders]) if "outputs" in options else self.plain
        )
        """For a cut, it has the values at the cut as its outputs."""
        self.outputs = options.get("outputs") or [info.name for info in proto.graph.output]
        feeds = [*map(self._rounded, filter(self._has_the_sizes_asked_for, feeds_for(processed(proto, options))))]
        runs = results_of(self.reference, feeds)
        if b"Dropout" in proto.SerializeToString():  # it may have become random
            np.testing.assert_equal(runs, results_of(self.reference, feeds))
        self.samples = [feed for feed, _ in runs if is_finite(feed)] if options["validation"] != "off" else []
        self.runs = [run for run in runs if not self.misfits(run[0]) and not self._is_undefined(*run)]
        if proto.doc_string == WITH_TUPLES:
            self.source, self.options = through_tuples(proto), options | {"effects": "lower"}

    def _has_the_sizes_asked_for(self, feed):
        sizes, shapes = dict(self.options.get("dims", {})), self.options.get("input_shapes", {})
        inputs = [(i.name, i.type.tensor_type.shape.dim) for i in self.plain.graph.input if i.name in feed]
        if "unpad" in self.options and not len(feed["mask"]):  # which the report's assumptions rule out
            return False
        return all(list(feed[name].shape) == shape for name, shape in shapes.items()) and all(
            sizes.get(dim.dim_param, size) == size
            for name, dims in inputs
            for dim, size in zip(dims, feed[name].shape, strict=True)
        )

    def _is_undefined(self, feed, results):
        """A NaN or an infinity that is cast to integers gives any number, and another one from another type."""
        return not is_finite(feed) and bool(self.misfits(self.named(results)))

    def _rounded(self, feed):
        """Floats that both models can take, so that both get the same."""
        for name, array in feed.items():
            types = [self.new_types.get(name, array.dtype), *[BFLOAT16] * (self.is_bfloat16 and array.dtype == "f")]
            for dtype in types if array.dtype.kind == "f" else ():
                feed = feed | {name: cast(feed[name], dtype).astype(array.dtype)}
        return feed

    def misfits(self, values):
        """The names of the arrays with a number that their new type cannot hold."""
        return [name for name, dtype in self.new_types.items() if name in values and not fits(values[name], dtype)]

    def named(self, results):
        return {info.name: array for info, array in zip(self.reference.graph.output, results, strict=True)}

    def optimized(self, without=(), **changes):
        """The result and its report. Arguments change the request, to test a refusal's reason."""
        options = {name: value for name, value in self.options.items() if name not in without} | changes
        return optimize(self.source, samples=self.samples * (options["validation"] != "off"), **options)

    def runnable(self, after):
        if self.state and self.options.get("effects") != "lower":
            after = optimize(after, level=0, effects="lower", functions="keep")[0]
        return widened(after) if self.is_bfloat16 or BFLOAT16 in self.new_types.values() else after

    def feed_of(self, after, values):
        """A cut model also takes the values that the reference has at the cut."""
        taken = {info.name for info in after.graph.input}
        return {
            new: cast(array, self.new_types.get(name, array.dtype))
            for name, array in values.items()
            if (new := self.new_names.get(name, name)) in taken
            and (name in self.new_names or new not in self.new_names.values())
        }
