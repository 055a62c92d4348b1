"""What a result is held against, and how a result of any kind gets there."""

import itertools
from collections import Counter
from pathlib import Path

from onnx import ValueInfoProto

from graphlathe.compress.float16.conversion import simulate_fp16
from graphlathe.contract import Contract
from graphlathe.effects.lifting import lower
from graphlathe.effects.ops import is_stateful
from graphlathe.effects.verify import Effects, verify
from graphlathe.errors import InvalidModel, InvalidOption
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.formats.source import as_onnx_file
from graphlathe.formats.writer import lay_out
from graphlathe.frontends.original import Original
from graphlathe.frontends.prepare import Prepared, prepare
from graphlathe.frontends.samples import read_samples
from graphlathe.ir import Model, dtypes
from graphlathe.options import Options
from graphlathe.report import Validation
from graphlathe.rewrite.context import Context
from graphlathe.runtime import Background
from graphlathe.targets import target_named
from graphlathe.transforms import TransformOptions
from graphlathe.validation import samples
from graphlathe.validation.runnable import Runnable
from graphlathe.validation.runner import Runner
from graphlathe.validation.validator import Validator


class Reference:
    def __init__(self, original: Original, options: Options) -> None:
        self.original, self.options, self.scratch = original, options, original.scratch
        unchanged = dict(TransformOptions()) | {"dims": options.dims, "input_shapes": options.input_shapes}
        uncut = options.model_copy(update={"inputs": [], "outputs": [], **unchanged})
        self.is_cut = bool(options.inputs or options.outputs)
        target = original.prepared(options)
        self.effects = target.effects
        if self.effects:
            target = original.prepared(options, lowered=True)
        self.transforms, self._target = target.transforms, target
        # A cut model gets the original's own values at the cut. If those cannot be had, the cut unoptimized stands in.
        of_the_whole = None
        try:
            whole = original.prepared(uncut, lowered=True) if self.is_cut else target
            outputs = set() if options.inputs else {endpoint.name for endpoint in target.model.graph.outputs}
            feedback = {state: output for state, output in whole.feedback.items() if output in outputs}
            self._validator = self._new_validator(self.runnable(original, whole), whole.model, target.model, feedback)
            of_the_whole = self._validator
            if not (self.is_cut and self.validator.obstacle):
                return
        except InvalidOption:
            if not self.is_cut:  # or else the samples and shapes may be meant for the cut's inputs
                raise
        try:
            self._validator = self._new_validator(self._runnable(target.model), target.model, target.model, {})
        except InvalidOption:
            if of_the_whole:  # they were meant for the whole, so its obstacle is the one to report
                return
            raise
        self.validator.notes.append(
            "the whole original was not run, so the reference is the same cut without optimization"
        )

    @property
    def validator(self) -> Validator:
        """The original is run while the optimizer works, and this waits for that."""
        self._recording.wait()
        return self._validator

    @property
    def contradicted_dim_name(self) -> str | None:
        return self._validator.contradicted_dim_name

    def baseline(self) -> Runner:
        """What a result is timed against. A model that is cut at its inputs races the same cut, not optimized."""
        return Runner([self._runnable(self._target.model)]) if self.validator.cut_inputs else self.validator.original

    def runner(self, paths: list[Path], contract: Contract) -> Runner:
        """For a result in any format. A stateful one runs in its lowered form."""
        paths = [as_onnx_file(path, self.scratch) for path in paths]
        if self.effects and is_stateful(model := read_model(scan(paths[0]))):
            lower(model)
            paths = [self._written(model, self.scratch.new_file().name)]
        return self.validator.runner(paths, contract)

    def _written(self, model: Model, name: str) -> Path:
        lay_out(model, name).write(self.scratch.folder)
        return self.scratch.folder / name

    def runnable(self, original: Original, prepared: Prepared) -> Runnable:
        """A stateful file runs in its lowered form."""
        return self._runnable(prepared.model) if prepared.is_stateful_file else original.runnable()

    def _runnable(self, model: Model) -> Runnable:
        return Runnable(scan(self._written(model, self.scratch.new_file().name)), self.original.task.custom_op_library)

    def _new_validator(self, runnable: Runnable, model: Model, target: Model, feedback: dict[str, str]) -> Validator:
        limits = self.original.task.limits
        feeds, self.notes_on_samples = read_samples(self.original, model, self.options, self.transforms)
        whole = feeds
        if len(feeds) == 1 and self.options.precision in ("int8", "int4"):
            feeds = samples.in_slices(*feeds[0], model)
        for shapes in self.options.test_shapes:
            samples.check_shapes(shapes, model, "test_shapes")
        validator = Validator(runnable, model, target, self.options, feeds, feedback, limits, self.transforms)
        validator.notes += self.notes_on_samples
        self._recording = Background(lambda: validator.record(whole))
        return validator

    def check(self, paths: list[Path], contract: Contract, *, are_parts: bool = False) -> Validation:
        paths = [as_onnx_file(path, self.scratch) for path in paths]
        if self.effects and is_stateful(model := read_model(scan(paths[0]))):
            try:
                complaint = _changed_version(self.effects, verify(model), contract)
            except InvalidModel as error:
                complaint = str(error)
            if complaint:
                return Validation(status="failed", reason=f"the order of side effects changed: {complaint}")
        runner, loss = self.runner(paths, contract), contract.loss
        validation = self.validator.check(runner, contract, are_parts=are_parts)
        if loss and loss.dtype == dtypes.FLOAT16 and loss.report.converted and validation.status == "passed":
            # onnxruntime's CPU provider computes float16 in float32, which would hide an overflow.
            copies = [
                self._written(self._rounding_copy(p.path), f"rounding-{i}.onnx") for i, p in enumerate(runner.parts)
            ]
            unrounded = {(entry.output, entry.part): entry.error for entry in validation.errors}
            validation = self.validator.check(
                self.validator.runner(copies, contract),
                contract,
                are_parts=are_parts,
                is_delivered=False,
            )
            for entry in (entry for entry in validation.errors if entry.error is not None):
                entry.error = max(entry.error or 0, unrounded.get((entry.output, entry.part)) or 0)
            validation.assumptions.append("the result was also run with every float16 value rounded as it is made")
        validation.assumptions += self.original.notes if validation.runs else []
        return validation

    def _rounding_copy(self, path: Path) -> Model:
        prepared = prepare(read_model(scan(path, scratch=self.scratch)), Options(), lambda: True)
        simulate_fp16(
            Context(prepared.model, self.scratch, prepared.inference, target_named("portable"), frozenset(), 0)
        )
        return prepared.model


def _changed_version(before: Effects, after: Effects, contract: Contract) -> str | None:
    """Each Load must still see the same Assign. Accesses are matched by name where that stayed, and else by count."""
    infos = {state.name: ValueInfoProto(name=state.name) for state in before.states}
    for adapter, info in itertools.product(contract.adapters, infos.values()):
        adapter.declared(info)  # which may rename it
    old, new = [(infos[name].name, count, access) for name, count, access in before.versions()], after.versions()
    labels = Counter(str(access) for _, _, access in old)
    seen = {str(access): (state, count) for state, count, access in old if labels[str(access)] == 1}
    for state, count, access in new:
        if seen.get(str(access), (state, count)) != (state, count):
            return f"{access} now comes after {count} Assigns to {state!r}"
    tallies = [Counter((state, count, access.writes) for state, count, access in side) for side in (old, new)]
    lost = tallies[0] - tallies[1]
    return f"an access to {next(iter(lost))[0]!r} is gone or has moved" if lost else None
