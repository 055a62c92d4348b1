"""The model as the user sent it, read afresh for whoever needs it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

from graphlathe.analysis.infer import Inference
from graphlathe.formats.archives import unpack
from graphlathe.formats.reader import read_model
from graphlathe.formats.sample_files import kind_of
from graphlathe.formats.skeleton import Skeleton, scan, tensors_in
from graphlathe.formats.source import as_onnx_file
from graphlathe.formats.writer import lay_out
from graphlathe.frontends.limits import check_nesting, check_node_count
from graphlathe.frontends.prepare import Prepared, prepare
from graphlathe.ir import Model, Scratch
from graphlathe.ir.census import count_ops, count_parameters
from graphlathe.options import Options
from graphlathe.passes.functions import INLINE
from graphlathe.report import ModelSummary
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.insertion import FOLD
from graphlathe.rules import FAMILIES
from graphlathe.targets import target_named
from graphlathe.task import Task
from graphlathe.validation.runnable import Runnable


class Original:
    def __init__(self, task: Task, scratch: Scratch) -> None:
        self.task, self.scratch = task, scratch
        unpacked, self.folder = unpack(task.source, scratch, task.limits)
        self.home = self.folder
        """Where the user's own model lies, with the files that describe it."""
        self.path = as_onnx_file(unpacked, scratch)
        skeleton = self._scan(scratch)
        check_node_count(skeleton, task.limits)
        model = read_model(skeleton)
        check_nesting(model, task.limits)
        self.has_checksums = skeleton.data_bytes > 0 and any(
            entry.key == "checksum" for tensor, _ in tensors_in(skeleton.proto) for entry in tensor.external_data
        )
        self.has_training_info = bool(skeleton.proto.training_info)
        self.hints: list[str] = []
        self.notes: list[str] = []
        """What the report should say of the reference, if that is not simply the user's file."""
        self._runs_as: Original | None = None
        self._unspent: Model | None = model
        self.onnx_bytes = self.path.stat().st_size + skeleton.data_bytes
        """The size as an ONNX binary, whatever format it came in."""
        self.summary = summarize([model], unpacked.stat().st_size + skeleton.data_bytes)
        task.limits.check("max_nodes", self.summary.ops, "the model's nodes, with each call's own")

    def _scan(self, scratch: Scratch | None = None) -> Skeleton:
        return scan(self.path, folder=self.folder, trusted=self.task.trusted, scratch=scratch)

    def prepared(self, options: Options, *, lowered: bool = False) -> Prepared:
        model, self._unspent = self._unspent or read_model(self._scan(self.scratch)), None
        return prepare(model, options, self.loads, lowered=lowered)

    def runnable(self) -> Runnable:
        return self._runs_as.runnable() if self._runs_as else Runnable(self._scan(), self.task.custom_op_library)

    def loads(self) -> bool:
        return self.runnable().load_complaint() is None

    def written(self, model: Model) -> Path:
        path = self.scratch.new_file()
        lay_out(model, path.name).write(path.parent)
        return path

    def replaced_by(self, model: Model, *, runs_alike: bool = False) -> "Original":
        """Another model, of which the report still says what it would say of this one.

        If it `runs_alike`, it takes no input that this one refuses, so this one stays the reference.
        """
        other = Original(replace(self.task, source=self.written(model)), self.scratch)
        other.task, other.summary, other.hints = self.task, self.summary, self.hints
        other.has_checksums, other.has_training_info = self.has_checksums, self.has_training_info
        other.home = self.home
        if runs_alike:
            other._runs_as, other.notes = self, self.notes
        return other

    def with_samples(self, paths: Sequence[Path]) -> Self:
        twin = copy(self)
        twin.task, twin._unspent = replace(self.task, samples=paths), None
        if all(kind_of(path, self.task.label(path)) == "arrays" for path in paths):
            twin.task = replace(twin.task, tokenizer=None, preprocessor_config=None)
        return twin

    def context_for(self, inference: Inference) -> Context:
        """For a front end's own edits of a model, which need no more than shapes to be folded."""
        enabled = frozenset(entry.name for entry in (FOLD, INLINE, *FAMILIES["shapes"]))
        target = target_named("portable")
        return Context(inference.model, self.scratch, inference, target, enabled, Options().fold_limit)


def summarize(models: list[Model], size: int) -> ModelSummary:
    ops = sum(map(count_ops, models[1:]), count_ops(models[0]))
    parameters = sum(map(count_parameters, models))
    return ModelSummary(ops=ops.total(), bytes=size, parameters=parameters, op_types=dict(ops.most_common()))
