"""Lines of text as a model's inputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphlathe.analysis.roles import Role, role_of
from graphlathe.errors import InvalidOption
from graphlathe.formats.sample_files import evenly
from graphlathe.frontends.samples.extras import needing
from graphlathe.ir import Array, Model, Value, dtypes
from graphlathe.ir.declarations import DeclaredDim, declared_shape
from graphlathe.runtime import Feed

with needing("tokenizers>=1", "text"):
    from tokenizers import Encoding, Padding, Tokenizer, Truncation

MOST_LINES, MOST_TOKENS = 512, 512
_LARGEST_FILE = 1 << 27
_MOST_ROWS, _FEWEST_RUNS = 8, 6
"""Texts share a run, so that padding is tested. Calibration needs some runs to hold out."""
_MOST_TYPES = 16
"""A table with no more rows than this is one of segments, not of words."""
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")


@dataclass(frozen=True)
class _Slots:
    """The inputs that a tokenizer fills, by what they hold."""

    ids: Value
    vocabulary: int | None
    others: dict[str, str]
    caches: dict[Value, int]
    """With the axis along which each grows."""

    def fixed(self, axis: int) -> int | None:
        return dim or None if isinstance(dim := _dims(self.ids)[axis], int) else None

    def filled(self, texts: Sequence[Encoding], padding: Padding) -> Feed:
        length = self.fixed(1) or max(map(len, texts))

        def padded(rows: Iterator[Sequence[int]], fill: int) -> Array:
            sides = slice(None, None, 1 if padding.direction == "right" else -1)
            return np.array(
                [np.pad(row, (0, length - len(row))[sides], constant_values=fill) for row in rows], np.int64
            )

        mask = padded((text.attention_mask for text in texts), 0)
        arrays = {
            "mask": mask,
            "types": padded((text.type_ids for text in texts), padding.pad_type_id),
            "positions": np.maximum(mask.cumsum(1) - 1, 0),
        }
        feed = {self.ids.name: padded((text.ids for text in texts), padding.pad_id)}
        for cache, grows in self.caches.items():
            free = (0 if axis == grows else len(texts) for axis in range(len(cache.dims)))
            feed[cache.name] = np.zeros(
                [d if isinstance(d, int) else n for d, n in zip(_dims(cache), free, strict=True)]
            )
        return feed | {name: arrays[kind] for name, kind in self.others.items()}


def text_feeds(
    files: Sequence[tuple[Path, str]], tokenizer_file: tuple[Path, str], model: Model, notes: list[str]
) -> list[tuple[str, Feed]]:
    slots, (path, source) = _slots(model), tokenizer_file
    with _blaming(source):
        tokenizer = Tokenizer.from_str(_text_of(path, source, "tokenizer"))
        compiled, own = tokenizer.compile(), tokenizer.truncation
    longest = slots.fixed(1) or min(own.max_length if own else MOST_TOKENS, MOST_TOKENS)
    truncation = Truncation(longest, direction=own.direction if own else "right")
    pad_ids = (number for number in map(compiled.token_to_id, _PAD_TOKENS) if number is not None)
    padding, has_mask = tokenizer.padding or Padding(pad_id=next(pad_ids, 0)), "mask" in slots.others.values()
    feeds = []
    for path, label in files:
        lines = _lines(path, label)
        with _blaming(source):
            texts = [
                (n, compiled.encode(line, padding=None, truncation=truncation)) for n, line in evenly(lines, MOST_LINES)
            ]
        for number, text in texts:
            _check_tokens(text, slots, f"line {number} of {label!r}", source)
        rows = slots.fixed(0) or (min(max(1, len(texts) // _FEWEST_RUNS), _MOST_ROWS) if has_mask else 1)
        for start in range(0, len(texts), rows):
            run = [texts[(start + n) % len(texts)] for n in range(slots.fixed(0) or min(rows, len(texts) - start))]
            numbers = ",".join(dict.fromkeys(str(number) for number, _ in run))
            feeds.append((f"{label}:{numbers}", slots.filled([text for _, text in run], padding)))
        lengths = [len(text) for _, text in texts]
        taken = (
            f"the {len(lines):,}" if len(texts) == len(lines) else f"{len(texts)} evenly spread of the {len(lines):,}"
        )
        pads = f", padded on the {padding.direction} with {padding.pad_id}" * bool(rows > 1 or slots.fixed(1))
        notes.append(
            f"{source!r} made {taken} lines of text in {label!r} into {min(lengths)} to {max(lengths)} tokens each, "
            f"cut at {longest}, in runs of {rows}{pads}"
        )
    filled = [f"{slots.ids.name!r} the tokens", *(f"{name!r} the {kind}" for name, kind in slots.others.items())]
    notes.append(
        f"of the text, the inputs got this: {', '.join(filled)}{', and each cache nothing' * bool(slots.caches)}"
    )
    return feeds


@contextmanager
def _blaming(tokenizer: str) -> Iterator[None]:
    try:
        yield
    except InvalidOption:
        raise
    except Exception as error:  # the library has no class of its own for them
        raise InvalidOption(f"tokenizer: {tokenizer!r} is no usable tokenizer.json: {error}") from None


def _text_of(path: Path, label: str, what: str) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InvalidOption(f"{what}: {label!r} is larger than {_LARGEST_FILE:,} bytes")
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InvalidOption(f"{what}: {label!r} cannot be read as UTF-8 text: {error}") from None


def _lines(path: Path, label: str) -> list[tuple[int, str]]:
    """Those that are not blank, each with its number."""
    if "\0" in (text := _text_of(path, label, "samples")):
        raise InvalidOption(f"samples: {label!r} has zero bytes in it, as UTF-16 does; save it as UTF-8 text")
    if not (lines := [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]):
        raise InvalidOption(f"samples: {label!r} has only blank lines")
    return lines


def _check_tokens(text: Encoding, slots: _Slots, place: str, tokenizer: str) -> None:
    if not len(text):
        raise InvalidOption(f"samples: {tokenizer!r} makes no token of {place}")
    if slots.vocabulary and max(text.ids) >= slots.vocabulary:
        raise InvalidOption(
            f"tokenizer: {tokenizer!r} gives the token {max(text.ids)} for {place}, but {slots.ids.name!r} indexes a "
            f"table of {slots.vocabulary}, so it belongs to another model"
        )


def _dims(value: Value) -> list[DeclaredDim]:
    return (value.declared and declared_shape(value.declared.type)) or []


def _slots(model: Model) -> _Slots:
    roles = {v: role_of(v, model) for v in model.graph.inputs if v.stored is None and v.dtype in dtypes.NATIVE}
    kinds = {value: _kind(value, role) for value, role in roles.items() if len(_dims(value)) == 2}
    unexplained = [value for value, kind in kinds.items() if kind is None and value.dtype in dtypes.INTEGERS]
    # Beside the words, an input of another name may index a smaller table.
    unexplained.sort(key=lambda value: -(roles[value].table_size or 0))
    if not unexplained:
        raise InvalidOption(
            "samples: text needs an input of token ids, with the axes batch and tokens, "
            f"but the inputs are {[value.name for value in roles]}"
        )
    others = {value.name: kind for value, kind in kinds.items() if kind}
    others |= {v.name: "types" for v in unexplained[1:] if 0 < (roles[v].table_size or 0) <= _MOST_TYPES}
    caches = {v: role.cache_axis for v, role in roles.items() if role.cache_axis is not None and v not in kinds}
    return _Slots(unexplained[0], roles[unexplained[0]].table_size, others, caches)


def _kind(value: Value, role: Role) -> str | None:
    name = value.name.lower()
    if role.is_mask:
        return "mask"
    if "position" in name or (role.is_position and not role.table_size):
        return "positions"
    return "types" if "token_type" in name or "segment" in name else None
