"""What a rule takes for granted about the inputs. The report repeats it whenever the rule has fired."""

ASSUMPTIONS = {
    "fuse_attention": (
        "the batch, the query and all keys together are never empty, which onnxruntime's Attention refuses, "
        "and queries, keys and values are finite"
    ),
    "fuse_log_softmax": "no probability is so small that it rounds to zero, where LogSoftmax stays finite",
    "fuse_lp_normalization": (
        "a vector that is normalized is all zeros, which stay zeros, or has a finite norm above 1e-12"
    ),
    "fold_pad_into_max_pool": "no window of a MaxPool holds only -∞, for which it may now give a finite number",
}
