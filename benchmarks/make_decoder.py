"""Put a language model with a KV cache into OUT, with text to calibrate on and text to score on.

    python benchmarks/make_decoder.py OUT [REPOSITORY]

The default is SmolLM2-135M-Instruct.

OUT/model.onnx          exported here from the publisher's weights
OUT/samples/NN.npz      32 feeds of 256 tokens with an empty cache: Python's reference manual and licences
OUT/held_out.npy        6 x 256 token ids: the prose of scikit-learn's data set descriptions
"""

import re
import sys
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH = 256
LICENCES = [Path("/usr/share/common-licenses") / name for name in ("Apache-2.0", "GPL-3", "GFDL-1.3")]

Feed = dict[str, np.ndarray]


def prose(texts: Iterable[str]) -> str:
    """The distinct paragraphs that are sentences rather than tables or code, unwrapped."""
    paragraphs = (" ".join(part.split()) for text in texts for part in re.split(r"\n\s*\n", text))
    kept = (p for p in paragraphs if len(p) > 120 and sum(c.isalpha() or c == " " for c in p) > 0.93 * len(p))
    return "\n\n".join(dict.fromkeys(kept))


def windows(tokenizer: Any, text: str, count: int) -> np.ndarray:
    """`count` runs of tokens that do not overlap, spread over the text."""
    ids = np.array(tokenizer(text, verbose=False).input_ids, np.int64)
    assert len(ids) >= count * LENGTH, "the text is too short"
    return np.stack([part[:LENGTH] for part in np.array_split(ids, count)])


def feed(config: Any, ids: np.ndarray, past: int = 0) -> Feed:
    batch, length = ids.shape
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    cache = np.zeros((batch, heads, past, config.hidden_size // config.num_attention_heads), np.float32)
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    } | {f"past_key_values.{i}.{kind}": cache for i in range(config.num_hidden_layers) for kind in ("key", "value")}


def export(repo: str, path: Path) -> None:
    """With the interface of optimum and transformers.js: past_key_values.* in, present.* out."""
    net = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)

    class Cached(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
            cache = transformers.DynamicCache()
            for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(key[:, :, :0], value[:, :, :0], layer)
                cache.layers[layer].keys, cache.layers[layer].values = key, value
            logits = self.net(
                ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
            ).logits
            return (logits, *(part for layer in cache.layers for part in (layer.keys, layer.values)))

    example = feed(net.config, np.arange(6).reshape(2, 3), past=5)
    past = list(example)[3:]
    present = [name.replace("past_key_values", "present") for name in past]
    axes = {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    axes |= {name: {0: "batch", 2: "past"} for name in past} | {name: {0: "batch", 2: "total"} for name in present}
    args = tuple(torch.tensor(value) for value in example.values())
    names = {"input_names": list(example), "output_names": ["logits", *present]}
    torch.onnx.export(Cached().eval(), args, path, dynamo=False, opset_version=17, dynamic_axes=axes, **names)


def main(out: Path, repo: str = NAME) -> None:
    (out / "samples").mkdir(parents=True, exist_ok=True)
    tokenizer, config = transformers.AutoTokenizer.from_pretrained(repo), transformers.AutoConfig.from_pretrained(repo)
    calibration = prose([*(topics[key] for key in sorted(topics)), *(path.read_text() for path in LICENCES)])
    for index, ids in enumerate(windows(tokenizer, calibration, 32)):
        np.savez(out / "samples" / f"{index:02}.npz", **feed(config, ids[None]))
    descriptions = sorted(resources.files("sklearn.datasets.descr").iterdir(), key=lambda file: file.name)
    held_out = prose(file.read_text("utf-8") for file in descriptions if file.name.endswith(".rst"))
    np.save(out / "held_out.npy", windows(tokenizer, held_out, 6))
    if not (out / "model.onnx").exists():
        export(repo, out / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
