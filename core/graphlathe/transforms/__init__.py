"""Steps that change the contract between a model and its user: its opset, its precision or its interface."""
