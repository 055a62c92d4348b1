"""Stateful graphs: the ops of the domain `ai.graphlathe`, and the kernels that may hold them. See docs/state.md."""
