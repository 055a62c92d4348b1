"""Build models that do more arithmetic than they need: OUT/NAME/model.onnx, samples_K.npz and unseen_K.npz.

    python benchmarks/make_workloads.py OUT [NAME ...]

Text models get batches of real sentences, padded to the longest, and full_0.npz without padding. Image models have
mostly 3x3 Convs and random weights, and get photographs. A case that is already in OUT is kept.
"""

import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import make_corpus as corpus
import make_samples
import numpy as np
import skimage
import torch
import transformers

FILES, BATCH, LONGEST = 3, 16, 128
ROLES = ("samples", "unseen")
WORKLOADS = {}


def workload(build):
    WORKLOADS[build.__name__] = build
    return build


def sentences(role):
    """From Python's own manual, in batches."""
    blocks = (block for topic in topics.values() for block in topic.split("\n\n"))
    prose = {" ".join(block.split()) for block in blocks if not re.search(r"[|>=*]", block)}
    found = sorted({each for block in prose for each in re.split(r"(?<=\.) (?=[A-Z])", block) if len(each) > 20})
    shuffled = np.random.default_rng(0).permutation(found[role == "unseen" :: 2])
    return shuffled[: FILES * BATCH].reshape(FILES, BATCH).tolist()


def save_text(case, repo, names):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo, padding_side="right")

    def save(file, texts, **options):
        feed = tokenizer(texts, truncation=True, return_tensors="np", return_token_type_ids=True, **options)
        np.savez(case / file, **{name: feed[name] for name in names})
        return feed["attention_mask"]

    for role in ROLES:
        for index, batch in enumerate(sentences(role)):
            mask = save(f"{role}_{index}.npz", batch, padding=True, max_length=LONGEST)
    save("full_0.npz", [" ".join(batch)] * BATCH, max_length=4 * mask.sum(1).min())


def text_model(case, kind, repo, **options):
    feed = corpus.tokens(2, 16)
    corpus.export(case / "model.onnx", corpus.pretrained(kind, repo), feed, corpus.TEXT, **options)
    save_text(case, repo, list(feed))


def image_model(case, net, batch, side, dynamic):
    options = {"input_names": ["image"], "dynamic_axes": {"image": dynamic}, "opset_version": 17, "dynamo": False}
    torch.onnx.export(net.eval(), torch.zeros(batch, 3, side, side), case / "model.onnx", **options)
    for role in ROLES:
        for index in range(FILES):
            images = [skimage.transform.resize(make_samples.crop(role), (3, side, side)) for _ in range(batch)]
            np.savez(case / f"{role}_{index}.npz", image=np.stack(images).astype(np.float32))


@workload
def minilm(case):
    corpus.minilm(case / "model.onnx")
    save_text(case, "sentence-transformers/all-MiniLM-L6-v2", ["input_ids", "attention_mask", "token_type_ids"])


@workload
def sentiment(case):
    text_model(case, "AutoModelForSequenceClassification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")


@workload
def entities(case):
    text_model(case, "AutoModelForTokenClassification", "dslim/bert-base-NER", dynamo=True, opset_version=18)


@workload
def resnet18(case):
    torch.manual_seed(0)
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    net = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    image_model(case, net, 8, 224, {0: "batch"})


def double_conv(before, after):
    convs = [torch.nn.Conv2d(size, after, 3, padding=1) for size in (before, after)]
    for conv in convs:
        torch.nn.init.kaiming_normal_(conv.weight)
    return torch.nn.Sequential(convs[0], torch.nn.ReLU(), convs[1], torch.nn.ReLU())


class UNet(torch.nn.Module):
    """It takes any image size that 8 divides."""

    def __init__(self):
        super().__init__()
        self.down = torch.nn.ModuleList(double_conv(*sizes) for sizes in ((3, 64), (64, 128), (128, 256), (256, 512)))
        self.up = torch.nn.ModuleList(double_conv(3 * size, size) for size in (256, 128, 64))
        self.head = torch.nn.Conv2d(64, 4, 1)

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = torch.nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for block in self.up:
            x = block(torch.cat([torch.nn.functional.interpolate(x, scale_factor=2.0), skips.pop()], 1))
        return self.head(x)


@workload
def unet(case):
    torch.manual_seed(0)
    image_model(case, UNet(), 1, 160, {0: "batch", 2: "height", 3: "width"})


def main(out, *names):
    for name in names or WORKLOADS:
        case = Path(out) / name
        if not (case / f"unseen_{FILES - 1}.npz").exists():
            case.mkdir(parents=True, exist_ok=True)
            WORKLOADS[name](case)
            print("built", name)


if __name__ == "__main__":
    main(*sys.argv[1:])
