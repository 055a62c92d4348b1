"""Steps that work on a whole graph and keep its meaning: DCE, inlining, bodies and shapes."""
