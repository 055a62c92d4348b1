from rule_cases import checking, fires, stays

IMAGE = "float[N,4,5,5]"
CONV = "Conv(x, rand(4, 4, 3, 3), rand(4))"


def batch_norm(x, extra=""):
    return f"BatchNormalization({x}, rand(4), rand(4), rand(4), abs(rand(4)) + f32(0.5){extra})"


CASES = [
    fires("fold_into_conv", batch_norm(CONV), "Conv", x=IMAGE),
    fires("fold_into_conv", batch_norm("Conv(x, rand(4, 2, 3, 3), group=2)"), "Conv", x=IMAGE),
    fires("fold_into_conv", batch_norm("ConvTranspose(x, rand(4, 2, 2, 2), group=2)"), "ConvTranspose", x=IMAGE),
    fires("fold_into_conv", f"(1.0 - {CONV} * rand(4, 1, 1)) / 3.0 + rand(1, 4, 1, 1)", "Conv", x=IMAGE),
    stays("fold_into_conv", f"{CONV} + rand(3)", x=IMAGE),
    stays("fold_into_conv", f"2.0 / {CONV}", x=IMAGE),
    stays("fold_into_conv", f"c = {CONV}; c, {batch_norm('c')}", x=IMAGE),
    stays("fold_into_conv", batch_norm(CONV, ", training_mode=1, n=3") + "[0]", x="float[2,4,5,5]"),
    stays("fold_into_conv", f"QuantizeLinear({batch_norm(CONV)}, 0.1)", x=IMAGE),
    stays("fold_into_conv", "w = rand(64, 4, 3, 3); Conv(x, w) * 2.0, Conv(Relu(x), w) * 3.0", x=IMAGE),
    stays("fold_into_conv", "Conv(Tanh(x), f16([[[[400]]]])) * 400.0", x="float16[1,1,2,2]"),
    stays("fold_into_conv", "Conv(x, f16([[[[1e-4]]]])) * 1e-4", x="float16[1,1,2,2]"),
]

test_affine = checking(CASES)
