"""NVIDIA's TensorRT, through its own ONNX parser."""

from graphlathe.ir import Operator, Value, dtypes
from graphlathe.rewrite.integers import Int8Support
from graphlathe.rewrite.target import Emits
from graphlathe.targets.gpu import Gpu
from graphlathe.targets.tensorrt.quirks import QUIRKS


class TensorRt(Gpu):
    title = "TensorRT"
    int8 = Int8Support(
        ("static",),
        has_fast_transposed_convs=True,
        lacks=("dynamic",),
        grid="signed",
        needs_integer_results=False,
        needs_dequantizer=True,
        gathers_integers=False,
    )
    needs_plain_blocks = True
    opsets = range(9, 25)
    quirks = QUIRKS

    def lack_in_list(self, operator: Operator, dtype: int) -> str | None:
        """Its parser reads float64 as float32."""
        return super().lack_in_list(operator, dtypes.FLOAT if dtype == dtypes.DOUBLE else dtype)

    def attention_mask(self, build: Emits, mask: Value, query: Value, key: Value) -> Value:
        """It needs all four axes."""
        mask = super().attention_mask(build, mask, query, key)
        return build.op("Unsqueeze", mask, list(range(4 - len(mask.dims)))) if mask.rank in (2, 3) else mask


TARGET = TensorRt("tensorrt")
