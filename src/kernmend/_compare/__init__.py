"""Rank estimators or imputers on the user's own table, by hiding more of it."""

from kernmend._compare.api import compare
from kernmend._compare.result import Comparison, Score

__all__ = ["Comparison", "Score", "compare"]
