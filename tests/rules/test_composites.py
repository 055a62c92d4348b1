from rule_cases import checking, fires, stays

SOFTMAX = "e = Exp(x - ReduceMax(x, axes=[{}])); e / ReduceSum(e, axes=[{}])"
CUBE = "float[N,3,3]"

CASES = [
    fires("fuse_hard_sigmoid", "Clip(x + 3.0, 0.0, 6.0) / 6.0", "HardSigmoid"),
    fires("fuse_hard_sigmoid", "Clip(x * 0.2 + 0.5, 0.0, 1.0)", "HardSigmoid"),
    fires("fuse_hard_sigmoid", "x * Clip(x + 3.0, 0.0, 6.0) / 6.0", "HardSigmoid Mul", opset=11),
    stays("fuse_hard_sigmoid", "Clip(x + 3.0, 0.0, 6.0) / 5.0, Clip(x + 2.0, 1.0, 6.0) / 6.0"),
    stays("fuse_hard_sigmoid", "c = Clip(x + 3.0, 0.0, 6.0); c, c / 6.0"),
    fires("fuse_hard_swish", "x * Clip(x + 3.0, 0.0, 6.0) / 6.0", "HardSwish"),
    stays("fuse_hard_swish", "x * HardSigmoid(x), Exp(x) * HardSigmoid(x, alpha=1 / 6)"),
    fires("fuse_gelu", "x * (Erf(x / math.sqrt(2)) + 1.0) * 0.5", "Gelu", opset=20),
    fires("fuse_gelu", "(0.5 * x) * (1.0 + Erf(x * math.sqrt(0.5)))", "Gelu", opset=20),
    stays("fuse_gelu", "x * (Erf(x / 1.5) + 1.0) * 0.5, x * (Erf(x / math.sqrt(2)) + 2.0) * 0.5", opset=20),
    stays("fuse_gelu", "x * (Erf(Relu(x) / math.sqrt(2)) + 1.0) * 0.5", opset=20),
    fires("fuse_softmax", SOFTMAX.format(2, -1), "Softmax", x=CUBE, opset=11),
    stays("fuse_softmax", SOFTMAX.format(1, 1), x=CUBE, opset=11),
    stays("fuse_softmax", SOFTMAX.format(1, 2), x=CUBE, opset=11),
    stays("fuse_hard_sigmoid", "Clip(x + 1e7 - 1e7, 0.0, 1.0)"),
]

test_composites = checking(CASES)
