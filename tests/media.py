"""Small models that take pictures and text, and the files that go with them."""

import json

import numpy as np
from PIL import Image

from graphs import model

WORDS = ["[UNK]", "[PAD]", "a", "cat", "dog", "über", "sleeps"]
TEXT_INPUTS = {"input_ids": "int64[B,T]", "attention_mask": "int64[B,T]"}
CONFIG = {"size": 8, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.25, 0.5], "resample": 3}


def classifier(declared="float[N,3,8,8]", channels=3):
    return model(f"Flatten(GlobalMaxPool(Conv(x, rand(5, {channels}, 1, 1))))", x=declared)


def encoder(rows=None, **inputs):
    return model(f"Tanh(Gather(rand({rows or len(WORDS)}, 4), input_ids))", **inputs or TEXT_INPUTS)


def noise(height=8, width=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write_pictures(folder, count=3):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(noise(9 + number, 12, number)).save(folder / f"{number}.JPG")
    return folder


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def write_tokenizer(path, words=WORDS, **settings):
    vocabulary = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(words)}, "unk_token": "[UNK]"}
    blank = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    parts = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    return write_json(path, blank | parts | settings)
