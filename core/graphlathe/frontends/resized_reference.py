"""What a result of another size is held against, and the words that tell the user so."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from graphlathe.contract import Contract
from graphlathe.errors import CannotConvert, InvalidOption
from graphlathe.formats.sample_files import kind_of
from graphlathe.frontends.original import Original
from graphlathe.frontends.reference import Reference
from graphlathe.frontends.resizing import Resizing
from graphlathe.frontends.samples import read_samples
from graphlathe.options import Options
from graphlathe.transforms import TransformOptions
from graphlathe.transforms.shapes.declaring import Change
from graphlathe.validation.runnable import shapes_of
from graphlathe.validation.runner import Trial
from graphlathe.validation.validator import Validator
from graphlathe.wording import listing, once


def resized_reference(stand_in: Original, options: Options, resizing: Resizing) -> Reference:
    """At new sizes it is the stand-in. At the old ones it is the original, which also vouches for mended nodes."""
    changes, task = resizing.changes, stand_in.task
    at_old_size = _at_old_size(options, changes)
    reference, old_samples = _with_samples_that_fit(stand_in, options, resizing.before, at_old_size)
    validator, is_dynamic = reference.validator, all(isinstance(change.new, str) for change in changes)
    if not validator.original_loads and not resizing.before.loads():
        return reference
    is_made_up = options.makes_up_inputs or len(old_samples) == len(task.samples)
    old = None
    if resizing.freed or old_samples or validator.obstacle or (is_dynamic and is_made_up):
        old = Reference(resizing.before.with_samples(old_samples), at_old_size).validator
    if (
        old
        and old.trials
        and (is_made_up or not validator.original_loads)
        and not _has_new_size(validator.trials, changes)
    ):
        if not options.test_shapes:  # the sizes that were guessed may just not suit the model
            shapes = _doubled(old.trials[0], changes)
            reference = Reference(reference.original, options.model_copy(update={"test_shapes": [shapes]}))
            validator = reference.validator
        if validator.obstacle:
            cause = validator.obstacle.partition("(")[2].rpartition(");")[0]
            suspects = f"; {listing(resizing.literal)} may need the old size" if resizing.literal else ""
            raise CannotConvert(f"input_shapes: the size cannot change from {listing(changes)}: {cause}{suspects}")
    if validator.obstacle:
        return reference
    validator.notes += _what_new_sizes_prove(validator, resizing)
    if old and old.trials and resizing.freed:
        _check_mended_nodes(old, resizing.freed, resizing)
    if old and old.trials and is_dynamic and is_made_up:
        validator.trials += old.trials
        validator.notes.append("at the old size, the result was held against the original itself")
    elif resizing.freed:
        verdict = "agreed with" if old and old.trials else "could not be held against"
        validator.notes.append(f"at the old size, that unoptimized model {verdict} the original itself")
    validator.notes += [f"at the old size, {note}" for note in resizing.before.notes]
    validator.notes += once(
        map(task.label, old_samples),
        "the sample {} has the old size, so the result did not run on it",
        "the samples {} have the old size, so the result did not run on them",
    )
    return reference


def _at_old_size(options: Options, changes: Sequence[Change]) -> Options:
    """One run is enough, since all that is in question is where the elements go."""
    shapes = {name: list(shape) for name, shape in options.input_shapes.items()}
    for change in changes:
        for name, axis in change.axes:
            shapes[name][axis] = change.old
    own = {name: getattr(options, name) for name in (*TransformOptions.model_fields, "freeze_initializers", "seed")}
    return Options().model_copy(update=own | {"input_shapes": shapes, "runs": 1})


def _with_samples_that_fit(
    stand_in: Original, options: Options, before: Original, at_old_size: Options
) -> tuple[Reference, list[Path]]:
    """Also returns the samples that only the original takes."""
    paths = stand_in.task.samples
    try:
        return Reference(stand_in, options), []
    except InvalidOption:
        old_samples, prepared = [], before.prepared(at_old_size)
        # Pictures and text have no size of their own, since they are made to fit.
        for path in (path for path in paths if kind_of(path, stand_in.task.label(path)) == "arrays"):
            with suppress(InvalidOption):
                read_samples(before.with_samples([path]), prepared.model, at_old_size, prepared.transforms)
                old_samples.append(path)
        if not old_samples:
            raise
    return Reference(stand_in.with_samples([path for path in paths if path not in old_samples]), options), old_samples


def _has_new_size(trials: Sequence[Trial], changes: Sequence[Change]) -> bool:
    axes = [(name, axis, change.old) for change in changes for name, axis in change.axes]
    return any(trial.feed[name].shape[axis] != old for trial in trials for name, axis, old in axes)


def _doubled(trial: Trial, changes: Sequence[Change]) -> dict[str, list[int]]:
    shapes = shapes_of(trial.feed)
    for change in changes:
        for name, axis in change.axes:
            shapes[name][axis] = change.new if isinstance(change.new, int) else 2 * change.old
    return shapes


def _check_mended_nodes(old: Validator, freed: Original, resizing: Resizing) -> None:
    runner = old.runner_of([freed.runnable()], Contract())
    verdict = old.compare(runner, old.strict_judge(old.tolerances([old.model])), as_deployed=False)
    if verdict.status == "failed":
        step = f"mending {listing(resizing.mended)}" if resizing.mended else "joining"
        raise CannotConvert(f"input_shapes: {step} changes the results at the old size: {verdict.reason}")


def _what_new_sizes_prove(validator: Validator, resizing: Resizing) -> Iterator[str]:
    if not _has_new_size(validator.trials, resizing.changes):
        yield "every run had the old size; send samples or test_shapes of another"
    elif resizing.mended:
        yield "at the new size, the result was held against the unoptimized original with the mended nodes"
    else:
        yield "at the new size, the result was held against the unoptimized original with only its declarations changed"
