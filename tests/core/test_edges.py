"""Models at the edge of the specification."""

import os
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper

import graphlathe
from graphs import model, ops, optimize, parse
from service.models import with_weights

# It selects protobuf's slow Python parser in the environment, which every process that a test starts would inherit.
with mock.patch.dict(os.environ):
    from onnxruntime_extensions import get_library_path


def test_an_opset_newer_than_we_know_is_called_that():
    proto = model("-x")
    proto.opset_import[0].version, proto.ir_version = 99, 99
    with pytest.raises(graphlathe.InvalidModel, match=r"opset 99 .* is newer than"):
        optimize(proto)
    proto.opset_import[0].version, proto.ir_version = onnx.defs.onnx_opset_version(), 10
    assert "newer than the installed onnxruntime" in optimize(proto, validation="auto")[1].validation.reason


@pytest.mark.parametrize("options", [{}, {"opset": 13}, {"precision": "fp16", "validation": "auto"}, {"rename": "x=z"}])
def test_training_info_stays_true_or_goes_with_a_warning(options):
    proto = model("x @ rand(3, 2)")
    training = proto.training_info.add()
    training.algorithm.node.append(helper.make_node("Neg", ["c0"], ["next"]))
    training.update_binding.add(key="c0", value="next")
    after, report = optimize(proto, **options)
    assert list(after.training_info) == ([] if options else [training])
    assert any("training_info is dropped" in hint for hint in report.hints) == bool(options)


def test_checksums_go_with_a_warning(tmp_path):
    content, weights = with_weights(location="w")
    proto = onnx.load_from_string(content)
    proto.graph.initializer[0].external_data.add(key="checksum", value="0" * 40)
    (tmp_path / "w").write_bytes(weights)
    (tmp_path / "a.onnx").write_bytes(proto.SerializeToString())
    with graphlathe.optimize(tmp_path / "a.onnx", external_data="always") as result:
        result.save(tmp_path / "b.onnx")
        assert any("checksums" in hint for hint in result.report.hints)
    assert b"checksum" not in (tmp_path / "b.onnx").read_bytes()


def test_a_custom_op_library_lets_validation_run():
    proto = parse(
        "(float[N,3] x) => (float[N,3] y) { t = Identity(x)  n, p = ai.onnx.contrib.NegPos(t)  y = Sub(p, n) }"
    )
    proto.opset_import.add(domain="ai.onnx.contrib", version=1)
    assert optimize(proto, validation="auto")[1].validation.status == "unverified"
    after, report = optimize(proto, validation="require", custom_op_library=get_library_path(), samples=np.ones((2, 3)))
    assert (ops(after), report.validation.status) == ("NegPos Sub", "passed")
