"""The parts of the fuzzer: making graphs, judging a result, and shrinking a failure."""
