from rule_cases import checking, fires, stays

SOUND, TEXT = "float[N,2,6]", "float[B,5,4]"
AS_2D = {"enable": ["conv_as_2d", "stay_in_2d"]}
AS_CONV = {"enable": ["conv_transpose_as_conv"]}
LAYER = "h = Softmax(x, axis=1); y = LayerNormalization(Tanh(h @ rand(4, 4)) + h, rand(4)); "
ATTENTION = "y = Softmax(Tanh(x) @ Transpose(x, perm=[0, 2, 1])) @ x; "

CASES = [
    fires(
        "attend_with_one_query",
        ATTENTION + "Gather(y, 0, axis=1)",
        "Gather Tanh Transpose MatMul Softmax MatMul Squeeze",
        x=TEXT,
    ),
    fires(
        "attend_with_one_query",
        "Gather(Attention(x, x, x, q_num_heads=2, kv_num_heads=2), [2], axis=1)",
        "Gather Attention",
        opset=23,
        x=TEXT,
    ),
    stays(
        "attend_with_one_query", ATTENTION + "Gather(y, 0, axis=1), y", "no attention is computed for it alone", x=TEXT
    ),
    stays(
        "attend_with_one_query",
        "Gather(Attention(x, x, x, q_num_heads=2, kv_num_heads=2, is_causal=1), 2, axis=1)",
        "no attention is computed for it alone",
        opset=23,
        x=TEXT,
    ),
    fires(
        "conv_as_2d",
        "Conv(x, rand(3, 2, 3), rand(3), pads=[1, 2], strides=[2])",
        "Unsqueeze Conv Squeeze",
        x=SOUND,
        options=AS_2D,
    ),
    stays("conv_as_2d", "Conv(x, rand(3, 2, 3))", "the rule is opt-in", x=SOUND),
    stays(
        "conv_as_2d",
        "Conv(x, rand(3, 2, 3, 3))",
        "it is no 1-D Conv of its own weight",
        x="float[N,2,4,4]",
        options=AS_2D,
    ),
    fires(
        "stay_in_2d",
        "Conv(Tanh(Conv(x, rand(2, 2, 3), pads=[1, 1])) * x, rand(3, 2, 3))",
        "Unsqueeze Conv Tanh Mul Conv Squeeze",
        x=SOUND,
        options=AS_2D,
    ),
    stays(
        "stay_in_2d",
        "Tanh(Squeeze(x, [2]))",
        "no operand is a computed image of height 1",
        x="float[N,2,1,6]",
        options=AS_2D,
    ),
    *(
        fires(
            "conv_transpose_as_conv",
            f"ConvTranspose(x, rand(2, 3, {width}), rand(3), strides=[{stride}], pads={pads})",
            "Conv Reshape Transpose Reshape",
            x=SOUND,
            options=AS_CONV,
        )
        for width, stride, pads in ((4, 2, [1, 1]), (8, 4, [2, 2]), (7, 3, [3, 1]), (2, 2, [0, 0]))
    ),
    stays(
        "conv_transpose_as_conv",
        "ConvTranspose(x, rand(2, 3, 4), strides=[2])",
        "its result is not stride times as long",
        x=SOUND,
        options=AS_CONV,
    ),
    fires(
        "gather_earlier",
        LAYER + "Gather(y, 0, axis=1)",
        "Softmax Gather MatMul Tanh Add LayerNormalization",
        x=TEXT,
    ),
    stays(
        "gather_earlier",
        LAYER + "Gather(y, 0, axis=1), y",
        "no MatMul is among the layers that only it reads and that treat each token by itself",
        x=TEXT,
    ),
    stays(
        "gather_earlier",
        "Gather(Softmax(x @ rand(4, 4), axis=1), 0, axis=1)",
        "no MatMul is among the layers that only it reads and that treat each token by itself",
        x=TEXT,
    ),
]

test_tuning = checking(CASES)
