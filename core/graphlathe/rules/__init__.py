"""Local rewrites. A file or a folder is a family, which is what `skip` takes.

They bring a graph to a canonical form: no node that does nothing, views merged, constants in the weights next to them,
and blocks fused where the opset has an op. Rewriting ends because each rule removes a node, or moves one in a fixed
direction.
"""

from graphlathe.rewrite.rule import RuleSet
from graphlathe.rules import (
    affine,
    cleanup,
    composites,
    control_flow,
    elementwise,
    movement,
    no_ops,
    quantization,
    resampling,
    shapes,
    siblings,
    tuning,
)

FAMILIES: dict[str, RuleSet] = {
    "no-ops": no_ops.rule,
    "cleanup": cleanup.rule,
    "control flow": control_flow.rule,
    "shapes": shapes.rule,
    "movement": movement.rule,
    "quantization": quantization.rule,
    "composites": composites.rule,
    "elementwise": elementwise.rule,
    "affine": affine.rule,
    "resampling": resampling.rule,
    "siblings": siblings.rule,
    "tuning": tuning.rule,
}
"""In the order in which their rules are tried."""
