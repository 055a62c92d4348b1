"""What the page offers: its tasks, the runtimes in plain words, and the options of each task."""

from dataclasses import dataclass

from graphlathe.targets import TargetName
from graphlathe_service.jobs.job import OPTIONS, Command
from graphlathe_service.option_fields import OptionField, option_fields

TASKS: dict[Command, str] = {
    "optimize": "Make the model smaller and faster, and check that it still computes the same.",
    "check": "See where the model runs as it is, and which nodes are in the way.",
    "inspect": "List what the model holds, and find the names of its values.",
    "compare": "See whether two models give the same answers.",
    "split": "Make parts that run one after another.",
    "join": "Make one model that runs the first and then the second.",
}
RUNTIMES: dict[TargetName, str] = {
    "portable": "Anywhere",
    "onnxruntime": "onnxruntime",
    "openvino": "OpenVINO",
    "web": "Browser (WASM)",
    "webgpu": "Browser (WebGPU)",
    "tensorrt": "TensorRT",
    "cuda": "onnxruntime CUDA",
    "opencv": "OpenCV 5",
    "opencv4": "OpenCV 4",
    "tract": "tract",
    "mnn": "MNN",
}
_SHARING: list[tuple[Command, ...]] = [("optimize", "split", "join"), ("check",), ("inspect",), ("compare",)]
"""The tasks of one entry share their fields, so that a choice outlasts a change of task."""
_UNFOLDED = {"optimize": ("parts", "connect"), "inspect": ("search",), "compare": ("max_error", "measure")}


@dataclass(frozen=True)
class Field:
    id: str
    option: OptionField
    tasks: list[Command]
    is_folded: bool


def field_sets() -> dict[tuple[Command, ...], list[Field]]:
    return {tasks: _fields_of(tasks) for tasks in _SHARING}


def _fields_of(tasks: tuple[Command, ...]) -> list[Field]:
    fields: dict[str, Field] = {}
    for task in tasks:
        for option in option_fields(OPTIONS[task]):
            is_folded = option.name not in _UNFOLDED.get(tasks[0], ())
            field = fields.setdefault(option.name, Field(f"{tasks[0]}-{option.name}", option, [], is_folded))
            field.tasks.extend([task] * option.is_offered)
    return [field for field in fields.values() if field.id != "optimize-target"]  # the page asks for that itself
