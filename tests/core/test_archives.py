"""Files as people pack and save them, and files that are no model."""

import io
import os
import stat
import tarfile
import unicodedata
import zipfile

import pytest

import graphlathe
from graphlathe import pipeline
from graphlathe.errors import TooLarge
from graphlathe.limits import Limits
from graphlathe.task import Task
from service.models import weights_of, with_weights

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
FINDER = b"\0\5\x16\7\0\2\0\0Mac OS X"


def tar(files, mode="w:gz", **changes):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            for key, value in changes.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


class Unmarked(zipfile.ZipInfo):
    """As macOS writes a name: in UTF-8, without the flag that says so."""

    def _encodeFilenameFlags(self):
        return self.filename.encode(), self.flag_bits


def zipped(files, info=zipfile.ZipInfo, mode=0):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = info(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


MODEL, WEIGHTS = with_weights(location="poids/d\u00e9but.bin")
CLEAN = {"net/model.onnx": MODEL, "net/poids/d\u00e9but.bin": WEIGHTS}
MACOS = {unicodedata.normalize("NFD", name): content for name, content in CLEAN.items()}
MACOS |= {"net/._model.onnx": FINDER, "__MACOSX/net/._model.onnx": FINDER, "net/.DS_Store": FINDER}
PACKED = {
    "tar": tar(CLEAN, "w"),
    "tar.gz": tar(
        {f"./{name}": content for name, content in CLEAN.items()} | {"./net/test_data_set_0/input_0.pb": b"1"}
    ),
    "tar.xz": tar(CLEAN, "w:xz"),
    "macOS tar": tar(MACOS),
    "macOS zip": zipped(MACOS),
    "macOS zip without the flag": zipped(MACOS, Unmarked),
    "Windows zip": zipped({"net\\": b""} | {name.upper().replace("/", "\\"): c for name, c in CLEAN.items()}),
}


@pytest.mark.parametrize("kind", PACKED)
def test_an_archive_gives_what_the_plain_files_do(kind):
    with graphlathe.optimize(PACKED[kind], validation="require") as result:
        assert weights_of(result.to_proto()) == WEIGHTS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar({"model.onnx": b""}, type=tarfile.SYMTYPE, linkname="elsewhere"), "'model.onnx' is a link"),
        (tar({"model.onnx": b""}, type=tarfile.LNKTYPE, linkname="other"), "is a link"),
        (zipped({"model.onnx": b"elsewhere"}, mode=stat.S_IFLNK), "is a link"),
        (tar({"../model.onnx": MODEL}), "not a short relative path"),
        (tar({"/model.onnx": MODEL}), "not a short relative path"),
        (zipped({"..\\model.onnx": MODEL}), "not a short relative path"),
        (tar({"a.onnx": MODEL, "b.onnx": MODEL}), "exactly one"),
        (tar(CLEAN)[:2000], "damaged, truncated"),
        (tar(CLEAN)[:-8] + bytes(8), "damaged.*CRC"),
        (tar(CLEAN, "w:bz2")[:-40] + bytes(40), "damaged"),
        (zipped(CLEAN)[:-6] + b"\xff\xff\xff\x7f\0\0", "damaged"),
        (tar(CLEAN | {"net/poids/d\u00e9but.bin": LFS}), "data file .* is a Git LFS pointer; run `git lfs pull`"),
    ],
    ids=range(12),
)
def test_a_bad_archive_is_refused(content, cause):
    with pytest.raises(graphlathe.InvalidModel, match=cause):
        graphlathe.optimize(content)


@pytest.mark.parametrize("pack", [tar, zipped])
def test_a_result_never_replaces_its_archive(tmp_path, pack):
    (path := tmp_path / "net").write_bytes(content := pack(CLEAN))
    with graphlathe.optimize(path) as result, pytest.raises(graphlathe.InvalidOption, match="replace the archive"):
        result.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("pack", [tar, zipped])
def test_an_archive_past_the_limit_is_refused_by_what_it_declares(tmp_path, pack):
    (tmp_path / "big").write_bytes(pack({"model.onnx": bytes(1 << 20)}))
    with pytest.raises(TooLarge, match="1,048,576 is over the limit of 1,000"):
        pipeline.run(Task(tmp_path / "big", tmp_path, graphlathe.Options(), limits=Limits(max_unpacked_size=1000)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS, "git lfs pull"),
        (zipped({"archive/data.pkl": b"\x80\x02"}), "PyTorch checkpoint.*torch.onnx.export"),
        (b"\x80\x02\x8a\x0al", "PyTorch checkpoint.*torch.onnx.export"),
        (b'\x48\0\0\0\0\0\0\0{"weight":{}}', "safetensors.*torch.onnx.export"),
        (b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite.*tf2onnx"),
        (b"\x14\0\0\0ORTM\0\0", r"\.ort format.*send the \.onnx"),
        (b"\x89PNG\r\n\x1a\n", "a picture"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", "a picture"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "web page; did its download fail"),
    ],
    ids=range(9),
)
def test_the_wrong_file_is_named_with_what_we_take(content, cause):
    with pytest.raises(graphlathe.InvalidModel, match=f"{cause}.*takes an ONNX model"):
        graphlathe.optimize(content)


@pytest.mark.parametrize("location", [None, "weights"])
def test_names_that_are_not_utf8(tmp_path, location):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    content, weights = with_weights(location=location)
    (source := folder / os.fsdecode(b"mod\xe8le.onnx")).write_bytes(content)
    (folder / "weights").write_bytes(weights)
    options = graphlathe.Options(validation="require", measure=True, external_data="always")
    report = pipeline.run(Task(source, folder, options))
    assert (report.source, report.speed is None) == ("mod\ufffdle.onnx", False)
    assert "passed" in report.model_dump_json()
