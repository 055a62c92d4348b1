"""Samples that are pictures or text."""

import shutil
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import graphlathe
from graphlathe import InvalidOption
from graphlathe.frontends.samples.processor import Framing, Processor
from graphs import model
from media import CONFIG, WORDS, classifier, encoder, noise, write_json, write_pictures, write_tokenizer

RAW = {"input_std": "x:1"}
RGB = noise()
GREY = RGB[..., :1].repeat(3, -1)


def notes(proto, **options):
    with graphlathe.optimize(proto, validation="require", level=0, **options) as result:
        return "\n".join(result.report.validation.assumptions)


def seen(feed):
    return feed["x"][0].transpose(1, 2, 0)


def turned():
    image = Image.fromarray(np.rot90(RGB))
    (exif := image.getexif())[0x0112] = 6
    return image, {"exif": exif}


def with_palette():
    image = Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8), "P")
    image.putpalette(RGB.tobytes())
    return image, {"transparency": bytes(range(64))}


@pytest.mark.parametrize(
    ("stored", "suffix", "want", "said"),
    [
        (turned(), "png", RGB, "1 got turned upright by EXIF"),
        (with_palette(), "PNG", RGB, "1 got converted from a palette, 1 got stripped of transparency"),
        ((Image.fromarray(RGB[..., 0]), {}), "png", GREY, "1 got converted from grey"),
        ((Image.fromarray(RGB[..., 0].astype(np.uint16) * 257), {}), "png", GREY, "1 got reduced from 16 bits"),
        ((Image.fromarray(np.dstack([RGB, RGB[..., 0]])), {}), "png", RGB, "1 got stripped of transparency"),
        ((Image.fromarray(RGB).convert("CMYK"), {"quality": 100}), "jpeg", RGB, "1 got converted from CMYK"),
    ],
)
def test_each_kind_of_picture_becomes_upright_rgb(tmp_path, fed, stored, suffix, want, said):
    stored[0].save(path := tmp_path / f"a.{suffix}", **stored[1])
    assert said in notes(classifier(), samples=path, **RAW)
    np.testing.assert_allclose(seen(fed[0]), want, atol=2 * (suffix == "jpeg"))


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_a_folder_or_an_archive_from_a_mac(tmp_path, packing):
    folder = write_pictures(tmp_path / "all/cats", 2).parent
    for name in ("cats/._0.JPG", ".DS_Store", "__MACOSX/cats/._1.JPG", ".thumbnails/0.png", "labels.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("no picture")
    sample = shutil.make_archive(tmp_path / "all", packing, folder) if packing else folder
    report = graphlathe.optimize(classifier(), samples=sample, **RAW).report
    assert [run.origin.split("/", 1)[1] for run in report.validation.runs] == ["cats/0.JPG", "cats/1.JPG"]
    assert report.validation.assumptions[0].endswith("only PNG and JPEG files were read, and not 'labels.csv'")


def test_too_many_pictures_are_thinned_out(tmp_path, monkeypatch):
    monkeypatch.setattr("graphlathe.formats.sample_files.MOST_PICTURES", 2)
    report = graphlathe.optimize(classifier(), samples=write_pictures(tmp_path / "p", 4), **RAW).report
    assert [run.origin for run in report.validation.runs] == ["p/0.JPG", "p/2.JPG"]
    assert "2 of the 4 pictures in 'p'" in report.validation.assumptions[0]


def test_the_config_beside_the_model_is_followed(tmp_path, fed):
    (tmp_path / "onnx").mkdir()
    onnx.save(classifier("float[N,3,H,W]"), source := tmp_path / "onnx/model.onnx")
    write_json(tmp_path / "preprocessor_config.json", CONFIG | {"crop_pct": 0.8, "do_pad": True})
    (image := Image.fromarray(noise(20, 31))).save(tmp_path / "a.png")
    said = notes(source, samples=tmp_path / "a.png")
    want = np.asarray(image.resize((15, 10), Image.Resampling.BICUBIC))[1:9, 3:11] / 255
    np.testing.assert_allclose(seen(fed[0]), (want - CONFIG["image_mean"]) / CONFIG["image_std"], atol=1e-6)
    assert "shorter side of 10 (bicubic), cropped to the middle 8x8 by 'preprocessor_config.json'" in said
    assert "(pixel - [127.5, 102, 76.5]) / [51, 63.75, 127.5]" in said
    assert "were not followed: do_pad" in said
    assert "by the options, although 'preprocessor_config.json'" in notes(source, samples=tmp_path / "a.png", **RAW)


@pytest.mark.parametrize(
    ("config", "framing"),
    [
        ({"size": 224}, Framing((224, 224))),
        ({"size": 224, "crop_size": 224}, Framing(shortest=224, crop=(224, 224))),
        ({"size": 256, "crop_size": 224, "image_processor_type": "DeiT"}, Framing((256, 256), crop=(224, 224))),
        ({"size": {"shortest_edge": 384}, "crop_pct": 0.875}, Framing((384, 384))),
        ({"size": 800, "max_size": 1333}, Framing(shortest=800, longest=1333)),
        ({"size": {"height": 4, "width": 6}, "crop_size": 2, "do_center_crop": False}, Framing((4, 6))),
        ({"size": 224, "do_resize": False}, Framing()),
        ({"sampling_rate": 16000}, None),
    ],
)
def test_the_ways_to_state_a_size(config, framing):
    assert Processor(**config).framing == framing


@pytest.mark.parametrize(("shape", "side"), [("x:1,3,6,6", 6), ("x:1,3,h,w", 8)])
def test_pictures_follow_a_new_size(tmp_path, shape, side):
    onnx.save(classifier("float[1,3,9,9]"), source := tmp_path / "model.onnx")
    write_json(tmp_path / "preprocessor_config.json", CONFIG)
    options = {"input_shapes": shape, "io_layouts": "x:NHWC", "postprocess": "*:softmax"}
    validation = graphlathe.optimize(source, samples=write_pictures(tmp_path / "p"), **options).report.validation
    assert (validation.status, validation.runs[0].shapes["x"]) == ("passed", [1, 3, side, side])


def test_a_join_takes_text(text):
    first, second = encoder(), model("Abs(x)", x="float[B,T,4]")
    second.graph.node[0].output[0] = second.graph.output[0].name = "y"
    joined = graphlathe.join(
        first, second, connect={first.graph.output[0].name: "x"}, postprocess="y:mean_pool", **text()
    )
    assert (joined.report.validation.status, joined.report.validation.runs[0].origin) == ("passed", "t.txt:1")


def test_a_crop_keeps_its_share_at_another_size():
    assert Framing(shortest=256, crop=(224, 224)).ending_in((160, 160)) == Framing(shortest=182, crop=(160, 160))
    assert Framing(shortest=800, longest=1333).resized((1000, 300)) == (1333, 400)


@pytest.mark.parametrize(
    ("proto", "options", "shapes"),
    [
        (classifier("float[2,3,6,8]"), {"io_types": "x:uint8"}, [(2, 3, 6, 8)] * 2),
        (classifier("float[N,1,8,8]", 1), {"input_std": "x:255"}, [(1, 1, 8, 8)] * 3),
        (classifier("float[N,3,H,W]"), RAW | {"test_shapes": "x:2,3,4,5"}, [(1, 3, 4, 5)] * 3),
        (model("Cast(x, to=FLOAT)", x="uint8[5,6,3]"), {}, [(5, 6, 3)] * 3),
    ],
)
def test_pictures_take_the_form_of_the_input(tmp_path, fed, proto, options, shapes):
    notes(proto, samples=write_pictures(tmp_path / "p"), **options)
    assert [feed["x"].shape for feed in fed] == shapes


def test_a_picture_is_rgb_for_the_original_whatever_the_result_takes(tmp_path, fed):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    options = {"input_mean": "x:100,110,120", "input_std": "x:57", "io_layouts": "x:NHWC", "io_types": "x:uint8"}
    notes(classifier(), samples=tmp_path / "a.png", reverse_channels="x", **options)
    np.testing.assert_allclose(seen(fed[0]), (RGB - [100.0, 110, 120]) / 57, atol=1e-6)


@pytest.mark.parametrize(
    ("proto", "options", "message"),
    [
        (classifier(), {}, "nothing says how pixels from 0 to 255 become the floats of 'x'"),
        (classifier("float[N,3,H,W]"), RAW, "nothing says what size pictures should have"),
        (classifier(), {"input_mean": "x:0.5", "input_std": "x:0.5"}, "multiply them by 255"),
        (encoder(), {}, "pictures need one input that is an image"),
        (classifier(), {"preprocessor_config": {"size": -1}}, "'c.json' cannot be used: size"),
        (classifier(), {"preprocessor_config": {"size": 8, "do_normalize": True}}, "nothing says how pixels"),
        (classifier(), {"preprocessor_config": CONFIG, "io_types": "x:uint8"}, "which uint8 cannot hold"),
    ],
)
def test_nothing_is_guessed(tmp_path, proto, options, message):
    if config := options.get("preprocessor_config"):
        options = options | {"preprocessor_config": write_json(tmp_path / "c.json", config)}
    with pytest.raises(InvalidOption, match=message):
        notes(proto, samples=write_pictures(tmp_path / "p"), **options)


def test_pictures_that_cannot_be_used_are_named(tmp_path, monkeypatch):
    whole = (write_pictures(tmp_path / "p") / "0.JPG").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[:-40])
    Image.fromarray(RGB).save(tmp_path / "a.gif")
    (tmp_path / "empty").mkdir()
    (tmp_path / "p.zip").write_bytes(b"PK\x03\x04 and no more")
    monkeypatch.setattr("graphlathe.frontends.samples.decoding.MOST_PIXELS", 110)
    for name, message in {
        "cut.jpg": "'cut.jpg' is a damaged picture",
        "a.gif": "'a.gif' is neither a PNG nor a JPEG",
        "empty": "'empty' holds no PNG or JPEG picture",
        "p.zip": "'p.zip' cannot be read: the archive is damaged",
        "p": "'p/1.JPG' has 120 pixels, which is over the limit of 110",
    }.items():
        with pytest.raises(InvalidOption, match=message):
            notes(classifier(), samples=tmp_path / name, **RAW)


@pytest.fixture
def text(tmp_path):
    def files(content=b"a cat\n", **settings):
        (tmp_path / "t.txt").write_bytes(content)
        return {"samples": tmp_path / "t.txt", "tokenizer": write_tokenizer(tmp_path / "tokenizer.json", **settings)}

    return files


@pytest.mark.parametrize("content", ["a cat\nüber\n", "\ufeffa cat\r\n\r\n \t\r\nüber", "\na cat\rüber\r\r"])
def test_lines_as_editors_save_them(text, fed, content):
    said = notes(encoder(), **text(content.encode()))
    assert [feed["input_ids"].tolist() for feed in fed] == [[[2, 3]], [[5]]]
    assert "'tokenizer.json' made the 2 lines of text in 't.txt' into 1 to 2 tokens each" in said


@pytest.mark.parametrize("start", ["PK", "BZh", "a " * 128 + "mustard"])
def test_text_that_starts_as_an_archive_does(text, fed, start):
    notes(encoder(), **text(f"{start}\ncat".encode()))
    assert fed[1]["input_ids"].tolist() == [[3]]


def test_many_lines_share_runs_and_are_padded(text, fed):
    notes(encoder(), **text(b"dog\na cat sleeps\n" * 6))
    assert [{name: array.tolist() for name, array in feed.items()} for feed in fed] == 6 * [
        {"input_ids": [[4, 1, 1], [2, 3, 6]], "attention_mask": [[1, 0, 0], [1, 1, 1]]}
    ]


def test_a_decoder_of_a_fixed_size_with_other_names(text, fed):
    code = """t = Gather(rand(7, 4), words) + Gather(rand(3, 4), sides) + Gather(rand(9, 4), position_ids)
        Where(Unsqueeze(Cast(real, to=BOOL), [2]), t, f32(0)), Concat(past, t, axis=1)"""
    inputs = dict.fromkeys(["sides", "real", "words", "position_ids"], "int32[2,3]")
    padding = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 6, "pad_type_id": 0, "pad_token": "sleeps"}
    notes(model(code, **inputs, past="float[2,P,4]"), **text(b"a dog\ncat a dog a cat\n", padding=padding))
    assert {name: array.tolist() for name, array in fed[0].items()} == {
        "words": [[6, 2, 4], [3, 2, 4]],
        "real": [[0, 1, 1], [1, 1, 1]],
        "position_ids": [[0, 0, 1], [0, 1, 2]],
        "sides": [[0, 0, 0], [0, 0, 0]],
        "past": [[], []],
    }


def test_a_model_that_takes_both(tmp_path, text, fed):
    both = model("Conv(x, rand(2, 3, 1, 1)), Gather(rand(7, 4), ids)", x="float[N,3,8,8]", ids="int64[B,T]")
    files = text(b"a\ncat\n")
    notes(both, samples=[files["samples"], write_pictures(tmp_path / "p")], tokenizer=files["tokenizer"], **RAW)
    assert [(feed["x"].shape, feed["ids"].item()) for feed in fed] == [((1, 3, 8, 8), n) for n in (2, 3, 2)]


@pytest.mark.parametrize(
    ("proto", "content", "changes", "message"),
    [
        (encoder(), b"a cat", {"tokenizer": None}, "needs the model's tokenizer.json"),
        (encoder(), b"a cat", {"samples": ()}, "tokenizer says how to read samples, and there are none"),
        (classifier(), b"a cat", {"samples": np.ones((1, 3, 8, 8))}, "tokenizer is for samples of text"),
        (encoder(), b"a cat", {"tokenizer": __file__}, "is no usable tokenizer.json"),
        (encoder(), b"\n \n", {}, "has only blank lines"),
        (encoder(), b"", {}, "has only blank lines"),
        (encoder(), "über".encode("cp1252"), {}, "cannot be read as UTF-8"),
        (encoder(), "a cat".encode("utf-16-le"), {}, "save it as UTF-8"),
        (encoder(len(WORDS) - 1), b"a\n\nsleeps", {}, "the token 6 for line 3 of 't.txt'.* belongs to another model"),
        (classifier(), b"a cat", {}, "text needs an input of token ids"),
    ],
)
def test_text_that_cannot_be_used(text, proto, content, changes, message):
    with pytest.raises(InvalidOption, match=message):
        notes(proto, **text(content) | changes)


def test_a_missing_library_comes_with_its_command(tmp_path, text, monkeypatch):
    pictures = write_pictures(tmp_path / "p")
    for module in ("pictures", "decoding", "texts"):
        monkeypatch.delitem(sys.modules, f"graphlathe.frontends.samples.{module}", raising=False)
    for library in ("PIL", "tokenizers"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InvalidOption, match="pip install 'pillow"):
        notes(classifier(), samples=pictures, **RAW)
    with pytest.raises(InvalidOption, match="pip install 'tokenizers"):
        notes(encoder(), **text())


def test_compare_and_check_take_them_too(tmp_path, text):
    pictures = {"samples": write_pictures(tmp_path / "p"), "preprocessor_config": write_json(tmp_path / "c", CONFIG)}
    for proto, files, origin in ((classifier(), pictures, "p/0.JPG"), (encoder(), text(), "t.txt:1")):
        validation = graphlathe.compare(proto, proto, **files).validation
        assert (validation.status, validation.runs[0].origin) == ("passed", origin)
        answer = graphlathe.check(proto, target="onnxruntime", **files)
        assert (answer.targets[0].status, answer.assumptions) == ("passed", validation.assumptions)
