"""Making a right result run in the target's own runtime: find the node at fault, spell it another way, and go on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from graphlathe.errors import CannotConvert
from graphlathe.ir import Model, Node
from graphlathe.pipeline.attempt import Result
from graphlathe.pipeline.bisection import past_faulty_rules, rules_at_fault
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.locating import Locator
from graphlathe.pipeline.plan import Plan
from graphlathe.report import Obstacle, Runtime
from graphlathe.targets.backend import Backend
from graphlathe.targets.portable import Portable, kind_of
from graphlathe.validation.budgets import share_used
from graphlathe.validation.elsewhere import Verdict, run_elsewhere
from graphlathe.validation.runner import Runner

_MOST_REPAIRS = 24
_MOST_SETBACKS = 3
"""Repairs after which a wrong result is as wrong as before."""
_MOST_OBSTACLES = 100
_OTHER_OPSETS = (23, 17, 13, 11)
"""Runtimes have other code for other versions of an op."""


def obstacle(node: Node, reason: str) -> Obstacle:
    return Obstacle(node=node.label, op=node.operator.op_type, reason=reason)


def by_the_list(model: Model, target: Portable) -> Runtime:
    """What can be said without running anything."""
    target = target.for_job(is_run=False)
    nodes = (node for graph in model.graphs() for node in graph.nodes if not model.callee(node))
    found = [obstacle(node, reason) for node in nodes if (reason := target.illegal(node))]
    if (opset := model.graph.opset) and opset not in target.opsets:
        reason = f"{target.title} takes opsets {target.opsets[0]} to {target.opsets[-1]}, and not {opset}"
        found.insert(0, Obstacle(node="", op="", reason=reason))
    status = "failed" if found else "listed"
    return Runtime(target=target.name, version=target.version, status=status, obstacles=found[:_MOST_OBSTACLES])  # type: ignore[arg-type]


def in_words(runtime: Runtime, title: str) -> str:
    nodes: dict[str, dict[str, str]] = defaultdict(dict)
    for each in runtime.obstacles:
        nodes[each.reason].setdefault(each.op, f"{each.op} node {each.node!r}" if each.op else "")
    causes = [": ".join(filter(None, [" and ".join(named.values()), reason])) for reason, named in nodes.items()]
    return f"{title} {runtime.version} does not take it; {'; '.join(causes)}"


def fitted(job: Job, result: Result, start: Draft | None = None) -> Result:
    """The result, or a mended one, with its `runtime`. `start` is the checkpoint that the result came from."""
    target = result.plan.target
    if target.name == "portable" or not result.is_right:
        return result
    if job.backend and result.plan.is_run:
        result = _Fitting(job, job.backend, start).mend(result)
    else:
        result.runtime = by_the_list(result.draft.model, target)
        result.runtime.note = job.why_not_run
        if target.is_the_reference and result.validation.status == "passed":
            result.runtime.status = "passed"
    if result.runtime and result.runtime.status == "failed":
        result.fail(in_words(result.runtime, target.title))
    return result


class _Fitting:
    def __init__(self, job: Job, backend: Backend, start: Draft | None) -> None:
        self.job, self.backend, self.start = job, backend, start
        self.has_tried_the_rest = False

    def mend(self, result: Result) -> Result:
        found, verdict, setbacks = list[Obstacle](), self._verdict(result), 0
        for _ in range(_MOST_REPAIRS):
            if not verdict.complaint:
                break
            self.job.stage.progress(f"find what {self.backend.title} does not take")
            suspects = self._suspects(result, verdict)
            found = [obstacle(*each) for each in suspects[::-1]] or [Obstacle(node="", op="", reason=verdict.complaint)]
            if self.job.is_short_of_time():
                break
            if not (better := (setbacks < _MOST_SETBACKS and self._respelled(result, suspects)) or self._other(result)):
                break
            result.discard()
            result, before, verdict = better, share_used(verdict.errors), self._verdict(better)
            setbacks += bool(before) and share_used(verdict.errors) > 0.8 * before
        result.runtime = Runtime(
            target=result.plan.target.name,
            version=self.backend.version,
            status="failed" if verdict.complaint else "passed",
            obstacles=found if verdict.complaint else [],
            mended=[each for kind, each in result.plan.distrusted.items() if len(kind) > 1],
            errors=verdict.errors,
        )
        return result

    def _runner(self, result: Result) -> Runner:
        return self.job.sure_reference.runner(result.paths, result.draft.contract)

    def _verdict(self, result: Result) -> Verdict:
        validator = self.job.validator
        with self.job.stage("validate"):
            self.job.stage.progress(f"run in {self.backend.title}")
            return run_elsewhere(
                validator, self._runner(result), result.draft.contract, result.draft.model, self.backend
            )

    def _suspects(self, result: Result, verdict: Verdict) -> list[tuple[Node, str]]:
        with self.job.stage("validate"):
            parts = self._runner(result).parts
            return Locator(parts[0], verdict, self.backend, self.job.scratch).suspects() if len(parts) == 1 else []

    def _respelled(self, result: Result, suspects: list[tuple[Node, str]]) -> Result | None:
        """The result without any node of a suspect's kind. The second time, it is without the op where possible."""
        for node, reason in suspects:
            kind, known = kind_of(node), result.plan.distrusted
            if kind in known:
                continue
            kinds = [kind, *[kind[:1]] * any(other[0] == kind[0] for other in known)]
            plan = replace(result.plan, distrusted={**dict.fromkeys(kinds, obstacle(node, reason)), **known})
            if candidate := self._attempt(plan):
                if all(kind_of(each) != kind for graph in candidate.draft.model.graphs() for each in graph.nodes):
                    return candidate
                candidate.discard()
        return None

    def _other(self, result: Result) -> Result | None:
        """Where no node can be spelled otherwise: another opset, or the model without some of our rules."""
        if self.has_tried_the_rest or self.start:
            return None
        self.has_tried_the_rest = True
        for plan in self._other_plans(result):
            if candidate := self._attempt(plan):
                if not self._verdict(candidate).complaint:
                    return candidate
                candidate.discard()
        return None

    def _other_plans(self, result: Result) -> Iterator[Plan]:
        plan = result.plan
        for opset in () if plan.options.opset else _OTHER_OPSETS:
            if opset != result.draft.opset and opset in plan.target.opsets:
                yield plan.changed(opset=opset)

        def runs_without(names: frozenset[str]) -> tuple[bool, set[str]]:
            if not (candidate := self._attempt(plan.without(names))):
                return False, set()
            runs = not self._verdict(candidate).complaint
            candidate.discard()
            return runs, candidate.suspects

        if dropped := rules_at_fault(runs_without, result.suspects):
            yield plan.without(dropped, f"with the dropped rules, {self.backend.title} does not take the result")

    def _attempt(self, plan: Plan) -> Result | None:
        try:
            candidate = past_faulty_rules(self.job, plan, self.start)
        except CannotConvert:
            return None
        if candidate.is_right:
            return candidate
        candidate.discard()
        return None
