from rule_cases import checking, fires, stays

CUBE = "float[N,M,3]"

CASES = [
    fires("merge_reshapes", "Reshape(Flatten(x, axis=0), [-1, 3, 1])", "Unsqueeze"),
    fires("merge_reshapes", "Relu(Squeeze(Unsqueeze(x, [0]), [0]))", "Relu"),
    fires("merge_reshapes", "Unsqueeze(Unsqueeze(x, axes=[0]), axes=[2])", "Unsqueeze", opset=11, x=CUBE),
    fires("merge_reshapes", "Reshape(Reshape(x, [3, -1]), [0, 2, -1])", "Reshape", x="float[N,6]"),
    stays("merge_reshapes", "Shape(Squeeze(Unsqueeze(x, [0])))"),
    fires("merge_transposes", "Relu(Transpose(Transpose(x)))", "Relu"),
    fires("merge_transposes", "Transpose(Transpose(x, perm=[1, 2, 0]), perm=[0, 2, 1])", "Transpose", x=CUBE),
    stays("merge_transposes", "Transpose(Softmax(Transpose(x)) @ x)"),
    fires("transpose_as_reshape", "Transpose(x, perm=[0, 2, 1])", "Reshape", x="float[N,1,3]"),
    stays("transpose_as_reshape", "Transpose(x, perm=[2, 1, 0])", x="float[N,1,3]"),
]

test_movement = checking(CASES)
