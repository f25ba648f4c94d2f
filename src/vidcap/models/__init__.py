"""The vocabulary, the generators, the evaluator and the picker, and their training."""
