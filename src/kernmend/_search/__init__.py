"""Nearest rows, and graphs of them."""
