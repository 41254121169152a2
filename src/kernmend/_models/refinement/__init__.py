"""Improve the linear fill from similar rows: by kriging, local means and trees."""
