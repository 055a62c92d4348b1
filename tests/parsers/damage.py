"""Seeded mutations. Those that keep the syntax come most often, since they get past a parser's first check."""

import json
import re
from functools import cache

NUMBERS = [0, 1, -1, 2, 3, 8, 16, 64, 65, 127, 128, 255, 999, 2**31 - 1, 2**31, 2**32, 10**12, 2**63 - 1, 2**63, 10**30]
ODD_TEXT = [
    "",
    " ",
    "\0",
    "\n",
    "é",
    "²",
    "٣",
    "\ud800",
    "*",
    "..",
    "%",
    "-",
    "nan",
    "inf",
    "1e999",
    "-0.0",
    "9" * 5000,
]
ODD_VALUES = [*NUMBERS, *ODD_TEXT, None, True, 0.5, 1e300, float("nan"), [], {}, [[]], [None], [-1], {"": {}}]
_TOKEN = re.compile(r'"[^"\n]*"|-?\d[\d.]*|\w+|\s+|.', re.DOTALL)


def _rounds(random):
    return range(random.choice([1, 1, 1, 2, 2, 4]))


def in_bytes(random, data):
    data = bytearray(data)
    for _ in _rounds(random):
        at, length = random.randrange(len(data) + 1), random.choice([1, 1, 2, 4, 16])
        if random.random() < 0.8:  # runs of zeros are weights or padding
            at = next((place for place in range(at, len(data)) if data[place]), at)
        match random.randrange(12):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[at : at + length] * random.choice([1, 2, 200])
            case 3:
                data[at : at + length] = random.choice([b"\xff", b"\x80", b"\0", b"9"]) * length
            case 4 | 5 | 6:
                data[at : at + 1] = bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])
            case 7 | 8:
                data[at : at + 1] = [random.randrange(16)]
            case _:
                data[at : at + 1] = random.randbytes(1)
    return bytes(data)


@cache
def _kind(token):
    """Numbers, ops, names, strings and signs each stand in for their like."""
    first = token.lstrip("-")[:1]
    return first.isdigit(), first.isupper(), first.islower(), first == '"', first.isspace()


@cache
def _vocabulary(texts):
    tokens = {token for text in texts for token in _TOKEN.findall(text)}
    by_kind = {}
    for token in sorted({*tokens, *map(str, NUMBERS), "-2", "1.5", "1e999", '""'}):
        by_kind.setdefault(_kind(token), []).append(token)
    return by_kind


@cache
def _tokens(text):
    tokens = _TOKEN.findall(text)
    return tokens, [index for index, token in enumerate(tokens) if re.fullmatch(r"[a-z]|[-\dA-Z].*", token)] or [0]


def in_tokens(random, text, relatives):
    (original, words), vocabulary = _tokens(text), _vocabulary(relatives)
    tokens = list(original)  # an entry may become several tokens or none, so each keeps its place
    for _ in _rounds(random):
        at, length = random.randrange(len(tokens)), random.randint(1, 12)
        match random.randrange(10):
            case 0:
                tokens[at] = random.choice(ODD_TEXT)
            case 1:
                tokens[at : at + length] = [""] * len(tokens[at : at + length])
            case 2:
                tokens[at] = "".join(original[at : at + length]) * random.choice([1, 1, 2, 300]) + tokens[at]
            case 3:
                tokens[at] += random.choice(random.choice(list(vocabulary.values())))
            case 4:
                tokens[at] = random.choice(vocabulary[_kind(original[at])])
            case _:  # another number, op or name of a value
                word = original[at := random.choice(words)]
                names = [original[index] for index in words if original[index].islower()] if word.islower() else []
                tokens[at] = random.choice(names or vocabulary[_kind(word)])
    return "".join(tokens)


def _places(document):
    places, trees = [], [document]
    for tree in trees:
        for key, value in tree.items() if type(tree) is dict else enumerate(tree):
            places.append((tree, key))
            if type(value) in (dict, list):
                trees.append(value)
    return places


def in_json(random, text):
    """Gives the damaged document as Python's values."""
    document = json.loads(text)
    for _ in _rounds(random):
        if not (places := _places(document)):
            break
        (parent, key), (other, other_key) = random.choice(places), random.choice(places)
        match random.randrange(8):
            case 0:
                del parent[key]
                continue
            case 1 | 2:
                value = random.choice(ODD_VALUES)
            case 3:
                value = other[other_key]
            case 4 if isinstance(parent, dict):
                key, value = str(random.choice([other_key, random.choice(ODD_TEXT)])), other[other_key]
            case 5 if isinstance(parent[key], int):
                value = random.choice(NUMBERS)
            case _:
                value = random.choice([tree[k] for tree, k in places if type(tree[k]) is type(parent[key])])
        parent[key] = json.loads(json.dumps(value))
    return document
