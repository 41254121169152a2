"""Compiled kernels; their sources are in the top-level _ext folder."""
