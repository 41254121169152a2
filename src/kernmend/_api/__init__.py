"""The public functions: a signature, a docstring and a few lines each."""
