"""For each parser: how to make an input, how to parse it, and how to use it in a whole job once it is accepted."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

import graphlathe
from graphlathe.formats.archives import is_bundle, unpack
from graphlathe.formats.flat_reader import parse_flat
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import Skeleton, scan
from graphlathe.ir import Scratch
from graphlathe.limits import Limits
from graphlathe.options import Options, SplitOptions
from graphlathe.rewrite.user_rules import parse_rules
from graphlathe.validation.samples import load_samples
from graphlathe_service.cli.config import read_config
from graphlathe_service.web.query import parse_query
from parsers import seeds
from parsers.damage import in_bytes, in_json, in_tokens

_SPELLINGS = tuple(text for texts in seeds.SPELLINGS.values() for text in texts)
_MODEL = read_model(Skeleton(seeds.RULED_MODEL, Path(), Path(), trusted=False))


class Subject(NamedTuple):
    make: Callable
    """From a random generator."""
    parse: Callable
    """Takes the input and an empty folder."""
    use: Callable | None = None
    """Takes the input, and what `parse` has made of it."""
    needs_a_folder: bool = True


def _saved(content, folder):
    (folder / "input").write_bytes(content)
    return folder / "input"


def _text(random, texts):
    """Files are decoded before they are parsed, so no half of a surrogate pair gets that far."""
    text = random.choice(texts)
    damaged = in_tokens(random, text, texts) if random.random() < 0.9 else None
    return (damaged.encode(errors="replace") if damaged else in_bytes(random, text.encode())).decode(errors="replace")


def _flat_graph(random):
    graphs = seeds.flat_graphs()
    return _text(random, graphs) if random.random() < 0.15 else json.dumps(in_json(random, random.choice(graphs)))


def _options(random):
    """A query, what flags give, or the structures of JSON and Python. Any option may get any other's spelling."""
    if (source := random.random()) < 0.3:
        return in_json(random, random.choice(seeds.STRUCTURES))
    given = {}
    for name in random.sample(list(seeds.SPELLINGS), random.choice([1, 1, 2])):
        option = name if random.random() < 0.7 else random.choice(list(Options.model_fields))
        given[option] = in_tokens(random, random.choice(seeds.SPELLINGS[name]), _SPELLINGS)
    return urlencode(given, errors="surrogatepass") if source < 0.4 else given


def _parse_options(given, _):
    model = SplitOptions if "parts" in given else Options
    return model.parse(parse_query(QueryParams(given), model).options if isinstance(given, str) else given)


def _use_options(_, options):
    run = graphlathe.split if isinstance(options, SplitOptions) else graphlathe.optimize
    run(seeds.RULED_MODEL, **options.model_dump(exclude_unset=True) | {"validation": "off"}).close()


def _optimize(model, **options):
    graphlathe.optimize(model, validation="off", **options).close()


def _parse_archive(content, folder):
    is_bundle(path := _saved(content, folder))
    unpack(path, Scratch(folder), Limits())


SUBJECTS = {
    "rules": Subject(
        lambda random: _text(random, seeds.RULES),
        lambda text, _: parse_rules(text, "fuzzed.rules", ()),
        lambda text, _: _optimize(seeds.RULED_MODEL, rules=text, level=1),
        needs_a_folder=False,
    ),
    "flat": Subject(
        _flat_graph,
        lambda text, _: read_model(Skeleton(parse_flat(text), seeds.EXAMPLES, seeds.EXAMPLES, trusted=False)),
        lambda text, _: _optimize(text.encode()),
        needs_a_folder=False,
    ),
    "options": Subject(_options, _parse_options, _use_options, needs_a_folder=False),
    "wire": Subject(
        lambda random: in_bytes(random, random.choice(seeds.binaries())),
        lambda content, folder: read_model(scan(_saved(content, folder), trusted=False, scratch=Scratch(folder))),
        lambda content, _: _optimize(content),
    ),
    "config": Subject(
        lambda random: _text(random, seeds.CONFIGS),
        lambda text, folder: Options.check_each(read_config(_saved(text.encode(), folder), Options.model_fields)),
    ),
    "samples": Subject(
        lambda random: in_bytes(random, random.choice(seeds.samples())),
        lambda content, folder: load_samples(_saved(content, folder), "fuzzed", _MODEL, Limits(), []),
    ),
    "archives": Subject(lambda random: in_bytes(random, random.choice(seeds.archives())), _parse_archive),
}
