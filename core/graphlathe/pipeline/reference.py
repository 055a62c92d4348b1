"""Choosing what a result is held against."""

from graphlathe.errors import InvalidOption
from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import lay_out
from graphlathe.ir import Model
from graphlathe.options import Options
from graphlathe.pipeline.original import Original
from graphlathe.validation import samples
from graphlathe.validation.runner import Runnable
from graphlathe.validation.validator import Validator


def make_validator(original: Original, options: Options) -> Validator:
    """A cut model gets the original's own values at the cut. If those cannot be had, the cut unoptimized stands in."""
    target = original.prepared(options).model
    if not (options.inputs or options.outputs):
        return _validator(original, original.runnable(), target, target, options)
    try:
        whole = original.prepared(options.model_copy(update={"inputs": [], "outputs": []})).model
        validator = _validator(original, original.runnable(), whole, target, options)
        if validator.obstacle is None:
            return validator
    except InvalidOption:  # the samples or shapes may be meant for the cut's inputs
        pass
    [file] = lay_out(target, "cut.onnx").write(original.scratch.folder)[:1]
    runnable = Runnable(scan(original.scratch.folder / file.name), original.task.custom_op_library)
    validator = _validator(original, runnable, target, target, options)
    validator.notes.append("the whole original was not run, so the reference is the same cut without optimization")
    return validator


def _validator(original: Original, runnable: Runnable, model: Model, target: Model, options: Options) -> Validator:
    feeds = [samples.load_sample(path, model) for path in original.task.samples]
    for shapes in options.test_shapes:
        samples.check_shapes(shapes, model, "test_shapes")
    return Validator(runnable, model, target, options, feeds)
