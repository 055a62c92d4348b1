"""Samples as people have them: arrays, pictures and lines of text, each made into inputs of the original."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from graphlathe.errors import InvalidOption
from graphlathe.formats.sample_files import config_beside, kind_of
from graphlathe.frontends.original import Original
from graphlathe.ir import Model
from graphlathe.options import Options
from graphlathe.runtime import Feed
from graphlathe.task import Task
from graphlathe.transforms.transform import AnyTransform
from graphlathe.validation.samples import checked, load_samples

Labelled = list[tuple[str, Feed]]


def read_samples(
    original: Original, model: Model, options: Options, transforms: Sequence[AnyTransform]
) -> tuple[Labelled, list[str]]:
    """The feeds, and what the report should say of how they were made."""
    task = original.task
    files: dict[str, list[tuple[Path, str]]] = {"arrays": [], "pictures": [], "text": []}
    for path in task.samples:
        kind = kind_of(path, label := task.label(path))
        is_unexplained = kind == "text" and not (task.tokenizer or label.lower().endswith((".txt", ".text")))
        files["arrays" if is_unexplained else kind].append((path, label))
    feeds = [(n, feed) for path, n in files["arrays"] for feed in load_samples(path, n, model, task.limits, transforms)]
    _check_companions(task, files["pictures"], files["text"])
    notes = [note for transform in transforms for note in transform.notes_on_samples()]
    pictures: Labelled = []
    texts: Labelled = []
    if files["pictures"]:
        from graphlathe.frontends.samples.pictures import picture_feeds  # few requests need these

        config = task.preprocessor_config or config_beside(original.home)
        labelled = (config, task.label(config)) if config else None
        pictures = picture_feeds(files["pictures"], labelled, model, options, transforms, task.limits, notes)
    if files["text"] and task.tokenizer:
        from graphlathe.frontends.samples.texts import text_feeds

        texts = text_feeds(files["text"], (task.tokenizer, task.label(task.tokenizer)), model, notes)
    return feeds + [(label, checked(feed, label, model, transforms)) for label, feed in _paired(pictures, texts)], notes


def _check_companions(task: Task, pictures: Sequence[tuple[Path, str]], texts: Sequence[tuple[Path, str]]) -> None:
    if texts and not task.tokenizer:
        raise InvalidOption(f"samples: {texts[0][1]!r} is text, so it needs the model's tokenizer.json as `tokenizer`")
    if task.tokenizer and not texts:
        raise InvalidOption("tokenizer is for samples of text, and there are none")
    if task.preprocessor_config and not pictures:
        raise InvalidOption("preprocessor_config is for samples that are pictures, and there are none")


def _paired(pictures: Labelled, texts: Labelled) -> Labelled:
    """A model such as CLIP takes both in each run. Those of which there are fewer are used again."""
    if not (pictures and texts):
        return pictures or texts
    pairs = zip(range(max(len(pictures), len(texts))), cycle(pictures), cycle(texts), strict=False)
    return [(f"{seen} with {read}", picture | text) for _, (seen, picture), (read, text) in pairs]
