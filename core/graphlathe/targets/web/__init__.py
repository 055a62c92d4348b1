"""onnxruntime-web on WebAssembly, which has the kernels of onnxruntime's CPU provider. It is run in node."""

import os
from pathlib import Path

from graphlathe.ir import Node, dtypes
from graphlathe.targets.listed import Listed
from graphlathe.targets.portable import kernels


class Web(Listed):
    title, uses_cpu_provider = "onnxruntime-web", True
    has_packed_blocks = True

    def how_to_install(self) -> str:
        if "GRAPHLATHE_IMAGE_EXTRAS" in os.environ:
            return f"build the image with it: `docker build --build-arg ONNXRUNTIME_WEB={self.version} -t graphlathe .`"
        return "install node, and run `npm install onnxruntime-web` here or with --global"

    def unlisted(self, node: Node) -> str | None:
        """onnxruntime computes float16 in float32 where it has no kernel, and spells out an op that ONNX defines."""
        is_widened = node.input(kernels.data_input(node.operator)).dtype == dtypes.FLOAT16
        if kernels.is_spelled_out(node.operator) or (
            is_widened and not self.op_list.lack_of(node.operator, dtypes.FLOAT)
        ):
            return None
        return super().unlisted(node)

    def host(self) -> list[str]:
        return ["node", str(Path(__file__).with_name("host.cjs"))]


TARGET = Web("web")
