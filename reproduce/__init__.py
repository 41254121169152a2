"""Repeat the experiments of the calibration paper and the multi-scale poster.

Run `python -m reproduce --help` from the top of the repository.
"""
