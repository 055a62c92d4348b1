"""The recipes that take real models, each held against the usual pipeline in Python."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image, ImageOps
from tokenizers import Padding, Tokenizer

from resnet import resnet50
from service.in_process import run_here

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.download


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(title, more=""):
    [command] = re.findall(rf"## {title}\n.*?```bash\n(.*?)```", (DOCS / "recipes.md").read_text(), re.DOTALL)
    words = shlex.split(command.replace("\\\n", ""))
    done = run_here(f"{' '.join(words[1:])} {more}")
    assert (done.exit_code, "validation passed" in done.output) == (0, True), done.output
    assert Path(words[3]).stat().st_size < Path(words[2]).stat().st_size / 3
    return [onnxruntime.InferenceSession(path) for path in words[2:4]]


def test_from_camera_pixels_to_probabilities(download):
    for folder in ("resnet-50", "photos"):
        Path(folder).mkdir()
    onnx.save(resnet50(download("microsoft/resnet-50", "model.safetensors")), "resnet-50/model.onnx")
    shutil.copy(download("microsoft/resnet-50", "preprocessor_config.json"), "resnet-50")
    for number in range(3):
        fractal = Image.effect_mandelbrot((400 + 100 * number, 400), (-2, -1.2, 0.5 + number / 4, 1.2), 30)
        ImageOps.colorize(fractal, "navy", "yellow", "red").save(f"photos/{number}.jpg")
    # With a budget that anything meets there is no search, which would take three times as long.
    original, result = follow("From camera pixels to probabilities", "--metric logits:absolute:2")
    with Image.open("photos/0.jpg") as photo:
        rgb = np.asarray(photo.resize((256, 256), Image.Resampling.BICUBIC))[None, 16:240, 16:240]
    normalized = (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    [logits] = original.run(None, {"pixel_values": np.float32(normalized).transpose(0, 3, 1, 2)})
    [got] = result.run(["probabilities"], {"pixel_values": rgb[..., ::-1]})
    [swapped] = result.run(["probabilities"], {"pixel_values": rgb})
    right, wrong = (np.corrcoef(np.log(each), logits)[0, 1] for each in (got, swapped))
    assert right > max(0.8, wrong)
    assert got.sum() == pytest.approx(1)


def test_from_token_ids_to_sentence_embeddings(download):
    Path("minilm/onnx").mkdir(parents=True)
    for name in ("onnx/model.onnx", "tokenizer.json"):
        Path("minilm", name).symlink_to(download("Xenova/all-MiniLM-L6-v2", name))
    things, deeds = ("A cat", "The old harbour", "Nobody", "Our budget"), ("sleeps.", "was seen at dawn.", "won't grow")
    Path("sentences.txt").write_text("\n".join(f"{thing} {deed}" for thing in things for deed in deeds))
    original, result = follow("From token ids to sentence embeddings")
    unseen = ["Rain is expected over the hills tomorrow afternoon.", "Hello!"]
    texts = Tokenizer.from_file("minilm/tokenizer.json").compile().encode_batch(unseen, padding=Padding())
    ids, mask = np.array([text.ids for text in texts]), np.array([text.attention_mask for text in texts])
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    want = (original.run(None, feed)[0] * mask[..., None]).sum(1)
    [got] = result.run(["embedding"], {name: np.int32(array) for name, array in feed.items()})
    np.testing.assert_allclose(np.linalg.norm(got, axis=1), 1, atol=1e-5)
    assert ((want * got).sum(1) / np.linalg.norm(want, axis=1)).min() > 0.98
