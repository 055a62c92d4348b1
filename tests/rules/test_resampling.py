from rule_cases import checking, fires, stays

IMAGE = "float[N,3,4,4]"
UP = "Resize(x, None, [1.0, 1.0, 2.0, 1.5], mode='{}')".format
POINTWISE = "Conv({}, rand({}, 3, 1, 1), rand({}))".format
POOL = "AveragePool({}, kernel_shape=[2, 2], strides=[2, 2], {})".format

CASES = [
    fires("conv_before_upsampling", POINTWISE(UP("linear"), 2, 2), "Conv Resize", x=IMAGE),
    fires(
        "conv_before_upsampling",
        POINTWISE("Resize(x, None, None, [1, 3, 7, 9])", 5, 5),
        "Conv Resize",
        x="float[1,3,4,4]",
    ),
    stays("conv_before_upsampling", POINTWISE(UP("linear"), 5, 5), "interpolating would take longer", x=IMAGE),
    stays("conv_before_upsampling", f"Conv({UP('nearest')}, rand(2, 3, 3, 3))", "it is no pointwise Conv", x=IMAGE),
    fires("activate_before_upsampling", f"Tanh({UP('nearest')})", "Tanh Resize", x=IMAGE),
    stays("activate_before_upsampling", f"Tanh({UP('linear')})", "it interpolates", x=IMAGE),
    fires("pool_before_conv", POOL(POINTWISE("x", 4, 4), "pads=[1] * 4"), "AveragePool Conv", x=IMAGE),
    fires("pool_before_conv", f"GlobalAveragePool({POINTWISE('x', 4, 4)})", "GlobalAveragePool Conv", x=IMAGE),
    stays("pool_before_conv", POOL(POINTWISE("x", 2, 2), ""), "it would save little", x=IMAGE),
    stays(
        "pool_before_conv",
        POOL(POINTWISE("x", 4, 4), "pads=[1] * 4, count_include_pad=1"),
        "the padding counts",
        x=IMAGE,
    ),
]

test_resampling = checking(CASES)
