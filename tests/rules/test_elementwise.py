import numpy as np

from graphs import model, optimize, session
from rule_cases import checking, fires, stays

ONE_HOT = "Cast(Equal(Unsqueeze(i * 4 - 1, [2]), {}), to=FLOAT) @ rand(5, 3)"
IDS = "int64[B,S]"

CASES = [
    fires("merge_clamps", "Min(Relu(x), 2.0)", "Clip"),
    fires("merge_clamps", "Clip(Clip(x, 0.0, 1.0), 2.0, 3.0)", "Clip"),
    fires("merge_clamps", "Relu(Clip(x, min=-1.0, max=1.0))", "Clip", opset=10),
    fires("merge_clamps", "Max(1.0, Max(x, 0.5))", "Max"),
    fires("merge_clamps", "Exp(Max(x, -math.inf))", "Exp"),
    stays("merge_clamps", "Min(Relu(x), [1.0, 2.0, 3.0])", "its bounds are not single constants in order"),
    stays("merge_clamps", "Relu(Clip(x, 2.0, 1.0))", "no clamp to single constants in order precedes it"),
    fires("swap_where_of_not", "Where(Not(Less(x, 0.0)), x, 7.0)", "Less Where"),
    fires("fuse_log_softmax", "Log(Softmax(x))", "LogSoftmax", opset=11, x="float[N,2,3]"),
    stays("fuse_log_softmax", "p = Softmax(x); p, Log(p)", "is also read by"),
    fires("divide_instead_of_reciprocal", "Reciprocal(Exp(x)) * x, x * (1.0 / Cosh(x))", "Exp Div Cosh Div"),
    stays("divide_instead_of_reciprocal", "x * (2.0 / Exp(x))", "the pattern has 1"),
    stays(
        "divide_instead_of_reciprocal",
        "x * (1 / (x + 1))",
        "these are integers, or it squares the reciprocal",
        x="int64[N]",
    ),
    fires("absorb_negation", "-Exp(x) + x", "Exp Sub"),
    stays("absorb_negation", "n = -Exp(x); n, x - n", "is also read by"),
    fires("fuse_mean", "ReduceSum(x, [1]) / 3.0", "ReduceMean"),
    stays("fuse_mean", "ReduceSum(x, [1]) / 2.0, ReduceSum(x, [0]) / 3.0", "n is not the number of terms"),
    fires(
        "einsum_as_matmul",
        "Einsum(x, Einsum(x, equation='bij->bji'), equation='bij,bjk->bik')",
        "Transpose MatMul",
        x="float[N,2,3]",
    ),
    stays(
        "einsum_as_matmul",
        "Einsum(x, x, equation='ij,jk->ki'), Einsum(x, equation='ii->i')",
        "it is no plain product of matrices",
        "its equation has a diagonal",
        x="float[3,3]",
    ),
    fires("one_hot_as_gather", ONE_HOT.format([0, 1, 2, 3, 4]), "Mul Sub Clip Gather", i=IDS),
    stays(
        "one_hot_as_gather",
        ONE_HOT.format([1, 2, 3, 4, 5]),
        "it is no one-hot code of the classes 0, 1, …, or the weight is not finite",
        i=IDS,
    ),
    fires("compute_table_ahead", "e = Gather(rand(300, 8), i) + rand(1, 8); e * Sigmoid(e)", "Gather", i=IDS),
    stays(
        "compute_table_ahead",
        "Gather(rand(3, 4), i) + rand(2, 4)",
        "no elementwise op treats all of its rows alike",
        i="int64[B,2]",
    ),
    stays(
        "compute_table_ahead",
        "Cast(Gather(f16(rand(300, 8)), i), to=FLOAT)",
        "the new table would take more room",
        i=IDS,
    ),
    stays(
        "compute_table_ahead",
        "w = rand(300, 8); Exp(Gather(w, i)), Gather(w, i + 1)",
        "the new table would take more room",
        i=IDS,
    ),
    stays(
        "swap_where_of_not",
        "1.0 / Where(Not(Less(x, 0.0)), x, x * 0.0)",
        "the sign of a zero may change, and reaches a divisor",
    ),
    stays("fuse_mean", "ReduceSum(x, [1]) * 0.33333334", "n is not the number of terms", x="double[N,3]"),
    fires("einsum_as_matmul", "Einsum(x, rand(5, 4), equation='bid,jd->bij')", "MatMul", x="float[2,3,4]"),
    fires("einsum_as_matmul", "Einsum(rand(5, 4), x, equation='jd,...d->...j')", "MatMul", x="float[N,3,4]"),
    fires("einsum_as_matmul", "Einsum(x, x, equation='...ij,...jk')", "MatMul", x="float[N,3,3]"),
    *(
        fires("einsum_as_dense", f"Einsum({operands}, equation='{equation}')", to, x="float[N,3,4,2]")
        for operands, equation, to in (
            ("x, rand(2, 5, 6)", "abcd,def->abcef", "MatMul Reshape"),
            ("x, rand(5, 2, 4)", "...cd,edc->...e", "Reshape MatMul"),
            ("rand(5, 2, 6), x", "hde,bscd->bhsce", "MatMul Reshape Transpose"),
            ("x, rand(4, 5)", "bhcl,co->bhol", "MatMul"),
            ("x, rand(5, 3)", "bchw,oc->bohw", "Conv"),
            ("x, rand(3, 2, 5)", "bhsd,hde->bse", "Transpose Reshape MatMul"),
            ("x, rand(2)", "abcd,d", "MatMul Reshape"),
        )
    ),
    stays(
        "einsum_as_dense",
        "Einsum(x, rand(3, 4, 5), equation='bhd,hde->bhe'), Einsum(x, rand(1, 2, 2), equation='abc,cde->abde')",
        "it is no dense layer",
        "its summed axes are not proven equal",
        x="float[N,3,4]",
    ),
]

test_elementwise = checking(CASES)


def test_a_division_that_stays_finite_where_the_reciprocal_overflowed_is_reported():
    before, tiny = model("Reciprocal(x) * 1e-5", x="float[1]"), {"x": np.float32([1e-40])}
    after, report = optimize(before)
    assert np.isinf(session(before).run(None, tiny)[0])
    np.testing.assert_allclose(session(after).run(None, tiny)[0], 1e35, rtol=1e-4)
    assert any("reciprocal overflows" in assumption for assumption in report.validation.assumptions)
