"""Changes of a model's interface or notes. Each has a folder: its options in `__init__.py`, which imports nothing
heavy, and a subclass of `Transform` named `Step` in `step.py`."""

from graphlathe.transforms.io_types import IoTypeOptions
from graphlathe.transforms.postprocess import PostprocessOptions
from graphlathe.transforms.preprocess import PreprocessOptions
from graphlathe.transforms.rename import RenameOptions
from graphlathe.transforms.shapes import ShapeOptions
from graphlathe.transforms.strip import StripOptions


class TransformOptions(ShapeOptions, PreprocessOptions, PostprocessOptions, IoTypeOptions, RenameOptions, StripOptions):
    """The list of all transforms. Those of one phase run in this order."""
