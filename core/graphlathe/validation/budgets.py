"""Holding an output to a budget: a measure, and the most that it may give."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlathe.contract import Adapter
from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Array, Endpoint, Graph, Node, Value, dtypes, find_operator
from graphlathe.matching.selection import wildcard
from graphlathe.ops.traits import MOVEMENT
from graphlathe.option_types import Metric
from graphlathe.report import OutputError
from graphlathe.validation import measures
from graphlathe.validation.compare import leaves, misfit
from graphlathe.validation.measures import MEASURES, Pairs
from graphlathe.validation.parts import Part, parts_of
from graphlathe.validation.runner import Steps

_MOST_POSITIONS = 16
_SHORTEST_EMBEDDING = 16
_ALONG_ROWS = ("cosine", "kl", "top1")


@dataclass(frozen=True)
class Budget:
    measure: str | None = None
    """None is `relative` for floats, and `mismatch` for all else."""
    limit: float | None = None
    """None if the error is only to be reported."""


def budgets_named(metrics: Sequence[Metric], graph: Graph, max_error: float) -> dict[str, Budget]:
    """By output. A later entry wins over an earlier one."""
    outputs, found = {endpoint.name: endpoint.value for endpoint in graph.outputs}, dict[str, Budget]()
    for metric in metrics:
        names = [metric.output] if metric.output in outputs else filter(wildcard(metric.output).fullmatch, outputs)
        limit = None if metric.measure == "ignore" else max_error if metric.budget is None else metric.budget
        if not (named := dict.fromkeys(names, Budget(metric.measure, limit))):
            raise unknown_name("output in metric", metric.output, outputs)
        found |= named
    for name, budget in found.items():
        value = outputs[name]
        if value.dtype == dtypes.STRING and budget.measure not in ("mismatch", "ignore"):
            raise InvalidOption(f"metric: {name!r} holds text, so its measure is mismatch or ignore")
        if budget.measure in _ALONG_ROWS and value.shape is not None and value.shape[-1:] in ((), (1,)):
            raise InvalidOption(f"metric: {budget.measure} needs several numbers on the last axis of {name!r}")
    if found.keys() == outputs.keys() and all(budget.measure == "ignore" for budget in found.values()):
        raise InvalidOption("metric: every output is ignored, so nothing would be checked")
    return found


def share_used(errors: Sequence[OutputError]) -> float:
    """The largest share of its budget that any output takes."""
    judged = [(math.inf if e.error is None else e.error, e.budget) for e in errors if e.budget is not None]
    return max((error and (error / budget if budget else math.inf) for error, budget in judged), default=0.0)


def worst_error(errors: Sequence[OutputError]) -> float:
    """On the scale of the largest budget, so that errors of several measures can be ranked."""
    budgets = [error.budget for error in errors if error.budget]
    floored = [e.model_copy(update={"budget": 1e-9}) if e.budget == 0 else e for e in errors]
    return share_used(floored) * max(budgets, default=1e-9)


def value_behind(output: Endpoint, adapters: Sequence[Adapter]) -> Value:
    """The original's, or a stand-in if a transform has computed the output further."""
    ops = [adapter.remade[output.name] for adapter in adapters if output.name in adapter.remade]
    if not ops:
        return output.value
    return Value("", Node(find_operator("", ops[-1], 13), [], {}) if ops[-1] else None)


class Gauge:
    """Measures results against what the original gave for one output. It finds the output's parts once."""

    def __init__(self, name: str, value: Value, wanted: Sequence[Any]) -> None:
        self.name, self.value, self.wanted = name, value, wanted
        counts = {len(leaves(step)) for run in wanted for step in _steps(run)}
        self._is_by_position = len(counts) == 1 and min(counts) <= _MOST_POSITIONS
        """The tensors of a short sequence may each have a scale of their own."""
        self._parts: dict[str, list[Part]] = {}

    def errors(
        self, gotten: Sequence[Any], budget: Budget, held_out: Sequence[Sequence[int]] = ()
    ) -> list[OutputError]:
        """For each part, the largest of its errors on all runs and on each group that was held out."""
        if budget.measure == "ignore":
            return [OutputError(output=self.name, metric="ignore", error=None, budget=None)]
        if cause := next(filter(None, map(misfit, self.wanted, gotten)), None):
            metric = budget.measure or "relative"
            return [OutputError(output=self.name, metric=metric, error=None, budget=budget.limit, summary=cause)]
        pools, errors = self._pools(gotten), list[OutputError]()
        has_floats = any(_is_float(pool) for pool in pools.values())
        for position, pool in pools.items():
            is_aside = has_floats and not _is_float(pool)  # as the keys of a map are
            metric = "mismatch" if is_aside else budget.measure or ("relative" if has_floats else "mismatch")
            for part in self._parts_of(position, pool) if metric == "relative" else [Part()]:
                error = max(_error(metric, part, pool, runs) for runs in (range(len(gotten)), *held_out))
                entry = OutputError(
                    output=self.name,
                    part=position + part.label or None,
                    metric=metric,
                    error=error if math.isfinite(error) else None,
                    budget=budget.limit,
                )
                # What looks like fills may be a loud sample, whose error is news.
                is_news = error > (errors[-1].error or 0) if part.is_fills and errors else not is_aside
                errors += [entry] if entry.is_over or is_news else []
        return errors or [OutputError(output=self.name, metric="relative", error=0, budget=budget.limit)]

    def summary(self, gotten: Sequence[Any]) -> str | None:
        """What a person wants to know of a classifier or an embedding."""
        pools = [] if any(map(misfit, self.wanted, gotten)) else list(filter(_is_float, self._pools(gotten).values()))
        pairs = [pair for pool in pools for run in pool.values() for pair in run if pair[0].ndim and pair[0].size]
        if len(pools) != 1 or not pairs or (width := min(want.shape[-1] for want, _ in pairs)) < 2:
            return None
        maker, rows = _last_computing_op(self.value), sum(want.size // want.shape[-1] for want, _ in pairs)
        said = []
        if maker in _SCORES | _DENSE:
            said.append(f"the top class is the same in {1 - measures.top1(pairs):.1%} of {rows:,} rows")
        if maker not in _SCORES and width >= _SHORTEST_EMBEDDING and pairs[0][0].ndim < 4:
            said.append(f"the cosine is at least {math.floor((1 - measures.cosine(pairs)) * 1e5) / 1e5:.5f}")
        return ", and ".join(said) or None

    def _pools(self, gotten: Sequence[Any]) -> dict[str, dict[int, list[tuple[Array, Array]]]]:
        """The tensors that are measured together, by their place in the output and by run."""
        pools: dict[str, dict[int, list[tuple[Array, Array]]]] = defaultdict(lambda: defaultdict(list))
        for run, values in enumerate(zip(self.wanted, gotten, strict=True)):
            for want, got in zip(*map(_steps, values), strict=True):
                pairs = list(zip(leaves(want), leaves(got), strict=True))
                floats = sum(pair[0].dtype.kind == "f" for pair in pairs)
                for index, pair in enumerate(pairs):
                    is_key = floats and pair[0].dtype.kind != "f"
                    is_apart = self._is_by_position and (floats or len(pairs)) > 1
                    pools["keys" if is_key else f"[{index}]" if is_apart else ""][run].append(pair)
        return pools

    def _parts_of(self, position: str, pool: Mapping[int, Pairs]) -> list[Part]:
        if position not in self._parts:
            arrays = [want for run in pool.values() for want, _ in run]
            self._parts[position] = parts_of(None if self.value.container else self.value, arrays)
        return self._parts[position]


def _steps(value: Any) -> Sequence[Any]:
    return value if isinstance(value, Steps) else [value]


def _is_float(pool: Mapping[int, Pairs]) -> bool:
    return all(want.dtype.kind == "f" for run in pool.values() for want, _ in run)


def _error(metric: str, part: Part, pool: Mapping[int, Pairs], runs: Sequence[int]) -> float:
    whole = [pair for run in runs for pair in pool.get(run, ())]
    with np.errstate(all="ignore"):
        error = MEASURES[metric](list(_picked(part, whole)))
        if error == math.inf and part.cuts:  # a part that is all zeros has no scale of its own
            return measures.relative([(want, _with_part_of(want, got, part)) for want, got in whole])
    return math.inf if math.isnan(error) else error


def _picked(part: Part, pairs: Pairs) -> Iterator[tuple[Array, Array]]:
    return (part.pick(want, got) for want, got in pairs)


def _with_part_of(want: Array, got: Array, part: Part) -> Array:
    mixed, places = want.copy(), part.of(np.arange(want.size).reshape(want.shape))
    mixed.flat[places] = got.flat[places]
    return mixed


_SCORES = {"LogSoftmax", "Sigmoid", "Softmax", "ai.onnx.ml::ZipMap"}
_DENSE = {"Gemm", "MatMul"}


def _last_computing_op(value: Value) -> str:
    """A bias counts as part of its layer."""
    while (node := value.producer) and (
        (node.op in MOVEMENT and node.op != "Concat")
        or node.op in ("Cast", "Identity")
        or (node.op == "Add" and any(operand.const for operand in node.inputs))
    ):
        value = node.inputs[bool(node.op == "Add" and node.inputs[0].const)]
    return value.producer.op if value.producer else ""
