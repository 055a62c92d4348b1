"""Rewriting nodes until the model has the opset that was asked for, and nothing that its target finds illegal."""
