"""onnxruntime-web on WebAssembly, which has the kernels of onnxruntime's CPU provider. It is run in node."""

from pathlib import Path

from graphlathe.targets.listed import Listed


class Web(Listed):
    title = "onnxruntime-web"
    has_packed_blocks = True
    how_to_install = "install node, and run `npm install onnxruntime-web` here or with --global"

    def host(self) -> list[str]:
        return ["node", str(Path(__file__).with_name("host.cjs"))]


TARGET = Web("web")
