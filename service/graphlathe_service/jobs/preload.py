"""Imported once by the fork server: whatever is done here, no job has to do."""

import gc
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx.parser

import graphlathe_service.jobs.process  # noqa: F401
from graphlathe import pipeline, runtime
from graphlathe.options import Options
from graphlathe.task import Task
from graphlathe_service.jobs.job import Job
from graphlathe_service.logs import configure_logging
from graphlathe_service.settings import Settings

_MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
rehearsal (float[2] x) => (float[2] y) <float one = {1}> { two = Add(one, one)  y = Mul(x, two) }
"""


def _rehearse() -> None:
    """A first job fills the op registries of onnx and onnxruntime. It leaves no thread, so forking stays safe."""
    with TemporaryDirectory(prefix="graphlathe-") as folder:
        source = Path(folder, "rehearsal")
        source.write_text(_MODEL)
        pipeline.run(Task(source, source.parent, Options.parse({}), may_fork=True))
    runtime.warm_up(onnx.parser.parse_model(_MODEL).SerializeToString())
    Job(id="rehearsal", command="optimize", options={}).model_dump_json()


configure_logging(Settings().log_format)
_rehearse()
gc.freeze()  # a collection in a worker would otherwise copy every inherited page
