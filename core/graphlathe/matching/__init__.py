"""The views and questions that rules share. They find more spellings of one idea than a tree pattern can."""
