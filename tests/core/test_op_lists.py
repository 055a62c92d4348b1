"""The script that reads the runtimes' published lists, on made-up excerpts."""

import json
import runpy
from pathlib import Path

import pytest

from graphlathe.targets import target_named

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/refresh_op_lists.py"))
KERNELS = """
## Operators implemented by CPUExecutionProvider

|**Operator Domain:** *ai.onnx*||||
|Tan|*in* input:**T**<br> *out* output:**T**|7+|**T** = tensor(float)|

## Operators implemented by CUDAExecutionProvider

| Op Name | Parameters | OpSet Version | Types Supported |
|**Operator Domain:** *ai.onnx*||||
|Neg|*in* X:**U**<br><br>or<br><br>*in* X:**T**|13+|**U** = tensor(int8), tensor(float)|
|||[6, 12]|**T** = tensor(float)|
|Where|*in* c:**B**<br> *in* X:**T**|16|**B** = tensor(bool)<br/> **T** = tensor(float), seq(tensor(int8))|
| |
|**Operator Domain:** *vendor*||||
|Noise|*out* Y:**T**|1+|**T** = tensor(float)|
"""
IMPORTER = """
void Importer::buildDispatchMap_ONNX_AI()
{
    dispatch["Add"] = dispatch["Sub"] = &parse;
    // dispatch["Mod"] = &parse;
    vector<string> simpleLayers {"Cos",
        "Sin"};
}
void Importer::buildDispatchMap_COM_MICROSOFT(int version)
{
    dispatch["QGemm"] = &parse;
}
"""
ANY = [{}]


def kernel(first, last, *types):
    return {"first": first, "last": last} | ({"types": list(types)} if types else {})


EXCERPTS = {
    "tensorrt": (
        "| Operator | Supported |\n| Abs | Y | FP32, INT64, | Never 3D\n| Det | N |\n| Not | Y | BOOL",
        {"Abs": [{"types": ["float", "int64"]}], "Not": [{"types": ["bool"]}]},
    ),
    "openvino": (
        "|---|---|---|\n| |Abs |13, 1 |13 | |\n| |Det | |11 | |\n|vendor |Warp |9, 4 | | |",
        {"Abs": ANY, "vendor::Warp": [{"first": 4}]},
    ),
    "webgpu": (
        "| Gelu | ai.onnx(1-5,6,9+); vendor(1+); com.ms.internal.nhwc(1+) | slow (2x) |",
        {"Gelu": [kernel(1, 6), kernel(9, 9)], "vendor::Gelu": [kernel(1, 1)]},
    ),
    "cuda": (
        KERNELS,
        {
            "Neg": [kernel(6, 12, "float"), kernel(13, 13, "float", "int8")],
            "Where": [kernel(16, 16, "float")],
            "vendor::Noise": [kernel(1, 1)],
        },
    ),
    "web": (KERNELS, {"Tan": [kernel(7, 7, "float")]}),
    "opencv": (IMPORTER, dict.fromkeys(["Add", "Cos", "Sin", "Sub", "com.microsoft::QGemm"], ANY)),
    "tract": (
        'reg.insert("Gelu", a);\n// reg.insert("Det", b);\nreg.insert(\n "Scaler", c);\nreg.insert("BiasGelu", d);',
        dict.fromkeys(["Gelu", "ai.onnx.ml::Scaler", "com.microsoft::BiasGelu"], ANY),
    ),
    "mnn": ("A device\nDump ONNX support Ops\nAbs\nWarp\nTotal: 2\n", {"Abs": ANY, "Warp": ANY}),
}


@pytest.mark.parametrize("name", EXCERPTS)
def test_a_parser_finds_the_ops_and_nothing_else(name):
    text, wanted = EXCERPTS[name]
    ops = SCRIPT["gathered"](SCRIPT["SOURCES"][name].parse(text))
    assert json.loads(SCRIPT["formatted"]("here", "1", ops)) == {"source": "here", "version": "1", "ops": wanted}


def test_the_registry_gives_the_types_of_an_ops_data():
    ops = SCRIPT["gathered"](SCRIPT["kernel_registry"]("CPUExecutionProvider"))
    assert "float" in ops["com.microsoft::EmbedLayerNormalization"][0]["types"]
    assert ops["Not"] == [kernel(1, 1, "bool")]


@pytest.mark.parametrize("name", SCRIPT["SOURCES"])
def test_each_target_has_its_list(name):
    listed = target_named(name).op_list
    assert listed.source.startswith(SCRIPT["SOURCES"][name].repository)
    assert {"Add", "Conv", "MatMul", "Softmax"} <= listed.ops.keys()
