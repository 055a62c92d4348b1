"""The kinds of condition that the makers of runtimes attach to an op, as quirks."""

from dataclasses import dataclass

from graphlathe.ir import Node
from graphlathe.targets.listed import Quirk


@dataclass(frozen=True)
class Conditions:
    title: str

    def constant(self, *inputs: str) -> Quirk:
        def quirk(node: Node) -> str | None:
            computed = next((name for name in inputs if (value := node.operand(name)) and not value.const), None)
            return computed and f"{self.title} needs its {computed} to be a constant"

        return quirk

    def without(self, *inputs: str) -> Quirk:
        def quirk(node: Node) -> str | None:
            given = next(filter(node.operand, inputs), None)
            return given and f"{self.title} does not take its {given}"

        return quirk

    def setting(self, attribute: str, *allowed: object) -> Quirk:
        """Of a list, each item must be allowed."""

        def quirk(node: Node) -> str | None:
            given = node.attr(attribute)
            items = () if given is None else given if isinstance(given, list | tuple) else [given]
            return None if all(item in allowed for item in items) else f"{self.title} lacks {attribute}={given}"

        return quirk

    def ranks(self, *allowed: int, of: int = 1) -> Quirk:
        """For the first few inputs. An unknown rank is given the benefit of the doubt."""

        def quirk(node: Node) -> str | None:
            fits = all(value.rank in (None, *allowed) for value in node.inputs[:of] if value)
            return None if fits else f"{self.title} takes it only with {' or '.join(map(str, allowed))} axes"

        return quirk

    def one_output(self, node: Node) -> str | None:
        return f"{self.title} has only its first output" if any(node.outputs[1:]) else None
