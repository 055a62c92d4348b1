"""A dynamic dim is fixed or named by its declaration alone. A fixed batch takes a rewrite of the model.

Any other fixed size has changed by now, in `frontends/resizing.py`.
"""

from dataclasses import replace
from functools import partial

from graphlathe.contract import Contract
from graphlathe.errors import InvalidOption
from graphlathe.ir import Model
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.passes.optimizer import fold_shapes, inline_everywhere
from graphlathe.runtime import Feed
from graphlathe.transforms.shapes import ShapeOptions
from graphlathe.transforms.shapes.adapters import Batch, Rebatched, Reshaped
from graphlathe.transforms.shapes.declaring import fix_input_shapes
from graphlathe.transforms.transform import Source, Transform
from graphlathe.wording import once


class Step(Transform[ShapeOptions]):
    phase = "interface"

    def __init__(self, options: ShapeOptions, source: Source) -> None:
        super().__init__(options, source)
        self.batch: Batch | None = None
        self._shapes, self._dims = options.input_shapes, options.dims
        """What is still to be declared. The inputs of a cut only exist after it."""

    def declare(self, model: Model, *, is_final: bool) -> None:
        inputs = {value.name for value in model.graph.inputs}
        due = {name: shape for name, shape in self._shapes.items() if is_final or name in inputs}
        changes = fix_input_shapes(model, due, self._dims, self.source.trusts_dim_names)
        self._shapes, self._dims = {name: shape for name, shape in self._shapes.items() if name not in due}, {}
        if changes and self.source.is_cut:
            raise InvalidOption(
                "input_shapes: a fixed size cannot change while the model is cut; do one, then the other"
            )
        if changes and self.source.is_stateful:
            raise InvalidOption("input_shapes: a fixed size of a stateful model cannot change")
        assert len(changes) < 2, "the front end has changed all sizes but the batch"
        self.batch = next((Batch(old, new, dict(axes)) for old, new, axes in changes), None)

    def feeds_of(self, sample: Feed, label: str) -> list[Feed]:
        return list(self.batch.of_old_size(sample)) if self.batch else [sample]

    def apply(self, manager: PassManager, contract: Contract) -> None:
        contract.adapters.append(Reshaped())
        if self.batch is None:
            return
        from graphlathe.transforms.shapes.batch import CHANGE_BATCH, change_batch  # few requests need it

        inline_everywhere(manager)
        fold_shapes(manager)
        batch, graph = replace(self.batch, outputs={}), manager.context.model.graph
        contract.adapters.append(Rebatched(batch))
        Pass(CHANGE_BATCH, partial(change_batch, batch=batch))(manager)
        ends = [*(value.name for value in graph.inputs), *(endpoint.name for endpoint in graph.outputs)]
        shared = [name for name in ends if name not in batch.inputs | batch.outputs]
        contract.hints += once(
            shared, "{} keeps its shape, and is shared by all rows", "{} keep their shapes, and are shared by all rows"
        )
