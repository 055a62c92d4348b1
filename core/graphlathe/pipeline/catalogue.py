"""Every rule and pass, and which of them the options allow."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from graphlathe import rules
from graphlathe.effects import steps, update_state
from graphlathe.errors import unknown_name
from graphlathe.legalize.driver import DETOUR
from graphlathe.passes.batch_branches import BATCH_BRANCHES
from graphlathe.passes.bodies import BODIES
from graphlathe.passes.captures import PRUNE_CAPTURES, SHARE_WEIGHTS
from graphlathe.passes.convolution import FORMS
from graphlathe.passes.dead_code import DEAD_CODE
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, NAME_DIMS, SPELL_APART
from graphlathe.passes.functions import INLINE
from graphlathe.passes.memo import MEMO
from graphlathe.passes.optimizer import REPLAY, SIMPLIFY
from graphlathe.passes.share_shapes import SHARE_SHAPES
from graphlathe.rewrite.builder import CSE
from graphlathe.rewrite.emitter import MERGE_CONSTANTS
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.insertion import FOLD, LIFT, MERGE_BROADCASTS, SWAP_CAST
from graphlathe.rewrite.rule import RuleSet
from graphlathe.targets import TARGET_NAMES, target_named

_PASSES = (
    REPLAY,
    SIMPLIFY,
    DEAD_CODE,
    INLINE,
    BODIES,
    MEMO,
    SHARE_WEIGHTS,
    PRUNE_CAPTURES,
    SHARE_SHAPES,
    BATCH_BRANCHES,
    *FORMS,
)
_INSERT_TIME = (CSE, MERGE_CONSTANTS, LIFT, MERGE_BROADCASTS, SWAP_CAST, FOLD)


def generic_rules() -> RuleSet:
    families = rules.FAMILIES | {"effects": update_state.rule}
    return RuleSet(rule for name, members in families.items() for rule in _in_family(name, members, len(members)))


@lru_cache(maxsize=64)
def _in_family(name: str, members: RuleSet, count: int) -> RuleSet:
    """A set can grow, so its size is part of the key."""
    return members.as_family(name)


def fusions() -> RuleSet:
    """Those of all targets, some of which share theirs."""
    return RuleSet({rule.name: rule for name in TARGET_NAMES for rule in target_named(name).fusions}.values())


def entries() -> list[Entry]:
    return [
        *_INSERT_TIME,
        *generic_rules(),
        *fusions(),
        DETOUR,
        *_PASSES,
        DECLARE_SHAPES,
        NAME_DIMS,
        SPELL_APART,
        *steps.ENTRIES,
    ]


def named(names: Iterable[str], known: Sequence[Entry]) -> set[str]:
    """The entries that these names of rules, passes and families stand for."""

    def squeezed(name: str) -> str:  # so that control_flow finds "control flow"
        return re.sub(r"[-_ ]", "", name)

    found: set[str] = set()
    for name in names:
        matches = {entry.name for entry in known if squeezed(name) in (squeezed(entry.name), squeezed(entry.family))}
        if not matches:
            raise unknown_name("pass, family or rule", name, {word for e in known for word in (e.name, e.family)})
        found |= matches
    return found
