"""What int4 calibrates on, probes with and is judged by. For a decoder that is text, which it may write itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphlathe.compress.calibration import Calibration
from graphlathe.compress.int4.schedule import Schedule, work_of
from graphlathe.errors import CannotConvert
from graphlathe.ir import Array
from graphlathe.runtime import Feed, Resident, RunFailed
from graphlathe.validation.decoding import Decoder, Writer
from graphlathe.validation.samples import in_slices
from graphlathe.validation.validator import Validator

_SEEN_ROWS, _PROBED_TOKENS = 6144, 128
_TOKENS_BY_OPENING = 12
_TOKENS_BY_CHANNEL = 16
"""A narrow model has few correlations to learn, and so needs less text."""
_CHECKED_TOKENS, _CHECKED_LOGITS = (1024, 2048), 75 << 20
"""The logits of all checked tokens are in memory twice."""
_PIECE = 64
"""Each step copies the whole cache, so a text is put together from short pieces."""
_CACHE_BYTES = 200 << 20
_TEXT_HEADROOM = 0.96


@dataclass(frozen=True)
class Data:
    seen: Sequence[Feed]
    probe: Feed
    held_out: Sequence[Sequence[int]]
    """Groups of the validator's trials that must each keep within the budgets."""
    headroom: float
    note: str


def expected_work(validator: Validator, layers: int) -> dict[str, float]:
    if decoder := validator.decoder:
        seen, checked, written = _share_out(decoder, validator)
        tokens = sum(map(len, seen)) + written[0], sum(map(len, checked)) + written[1]
        return work_of(written=sum(written), seen=tokens[0], probed=layers * _PROBED_TOKENS / 2, checked=tokens[1])
    rows = [_rows_in(trial.feed) for trial in validator.trials]
    seen_rows = min(sum(rows) * 2 // 3, 2 * _SEEN_ROWS) if len(validator.samples) > 1 else 0
    return work_of(written=0, seen=seen_rows, probed=layers * min([*rows, _PROBED_TOKENS]) / 2, checked=sum(rows))


def data_for(calibration: Calibration, schedule: Schedule) -> Data:
    """For a decoder, this makes the validator judge results on text from now on."""
    validator = calibration.validator
    if not (decoder := validator.decoder):
        first, *others = sorted(calibration.feeds, key=lambda feed: not _rows_in(feed))
        probe = _smallest_part(first, calibration)
        ends = np.cumsum([0, *map(_rows_in, feeds := others or [first])])
        feeds = [
            feed for feed, end in zip(feeds, ends, strict=False) if end < 2 * _SEEN_ROWS and calibration.has_samples
        ]
        return Data(feeds, probe, [calibration.held_out], calibration.headroom, calibration.note("int4"))
    seen, checked, (to_see, to_check) = _share_out(decoder, validator)
    sources = [f"{'from the samples and ' * bool(texts)}of the model's own writing" for texts in (seen, checked)]
    counts = [math.ceil(tokens / decoder.longest) for tokens in (to_see, to_check)]
    written = _written(decoder, calibration, sum(counts), schedule)
    groups = validator.judge_by_text([checked, written[counts[0] :]], calibration.runner)
    seen, checked = [*written[: counts[0]], *seen], [*checked, *written[counts[0] :]]
    seen[1:] = _shuffled(seen[1:], validator.options.seed)  # the survey takes only the first few
    # The probe's text comes last, so that the survey can do without it.
    batches = [seen[0][None, :_PROBED_TOKENS], *_openings(decoder, seen), *(ids[None] for ids in (*seen[1:], seen[0]))]
    probe, *feeds = (calibration.runner.adapted(decoder.feed(ids)) for ids in batches)
    note = (
        f"{sum(map(len, seen)):,} tokens {sources[0]} calibrated int4, and {sum(map(len, checked)):,} others "
        f"{sources[1]} checked it, as prompts and then steps with the cache fed back"
    )
    return Data(feeds, probe, groups, _TEXT_HEADROOM, note)


def _smallest_part(feed: Feed, calibration: Calibration) -> Feed:
    """A batch that is declared as dynamic may still work at one size only."""
    [(_, part), *others] = in_slices("", feed, calibration.validator.target)
    try:
        if others:
            calibration.runner.parts[0].open().run(part)
    except RunFailed:
        return feed
    return part


def _openings(decoder: Decoder, texts: Sequence[Array]) -> list[Array]:
    """Texts of one token. All later tokens attend to the first, whose values are unlike theirs. So it causes far more
    than its share of the error, unless calibration has seen many."""
    tokens = np.random.default_rng(0).permutation(np.unique(np.concatenate(texts)))
    return [tokens[: sum(map(len, texts)) // _TOKENS_BY_OPENING, None]] if decoder.takes_batches else []


def _rows_in(feed: Feed) -> int:
    arrays = [array for array in feed.values() if isinstance(array, np.ndarray)]
    return max((math.prod(a.shape[:-1] if a.dtype.kind == "f" else a.shape) for a in arrays), default=1)


def _share_out(decoder: Decoder, validator: Validator) -> tuple[list[Array], list[Array], tuple[int, int]]:
    """The samples' texts to calibrate on and to check with, and how many tokens the model writes for each side.

    It always writes most of them. Samples are of a few kinds, and a result that suits only those is twice as far off on
    other text.
    """
    texts = {ids.tobytes(): ids for _, feed in validator.samples for ids in decoder.texts_in(feed)}.values()
    to_see = min(_SEEN_ROWS, _TOKENS_BY_CHANNEL * decoder.width)
    to_check = min(int(np.clip(_CHECKED_LOGITS // decoder.vocabulary, *_CHECKED_TOKENS)), to_see)
    seen, checked = list[Array](), list[Array]()
    # Samples may be sorted by their source, and both sides should have some of each.
    for text in _shuffled(list(texts), validator.options.seed):
        if sum(map(len, checked)) < to_check / 3 and len(checked) * 2 < len(seen):
            checked.append(text)
        elif sum(map(len, seen)) < to_see / 3:
            seen.append(text)
    return seen, checked, (max(1, to_see - sum(map(len, seen))), to_check - min(to_check // 3, sum(map(len, checked))))


def _shuffled(texts: list[Array], seed: int) -> list[Array]:
    return [texts[index] for index in np.random.default_rng(seed).permutation(len(texts))]


def _written(decoder: Decoder, calibration: Calibration, count: int, schedule: Schedule) -> list[Array]:
    length = min(_PIECE, decoder.longest)
    wanted, pieces = math.ceil(count * decoder.longest / length), list[Array]()
    most_rows = max(1, _CACHE_BYTES // (decoder.cache_bytes * length)) if decoder.takes_batches else 1
    rows = math.ceil(wanted / math.ceil(wanted / most_rows))
    # The optimized model copies its cache far less often, but only the original is sure to have the decoder's inputs.
    validator = calibration.validator
    [author] = (validator.original if calibration.runner.adapters else calibration.runner).parts
    try:
        writer = Resident(Writer, *author.for_the_child(), decoder, validator.options.seed)
        while len(pieces) < wanted:
            schedule.tell("write", len(pieces) / wanted, "write text to calibrate on")
            pieces += list(writer.call(Writer.write, rows, length))
    except RunFailed as error:
        raise CannotConvert(f"the decoder could not write text for int4: {error}") from None
    return list(np.concatenate(pieces)[: count * decoder.longest].reshape(count, -1))
