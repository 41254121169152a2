"""Rank estimators or imputers on the user's own table, by hiding more of it."""

from kernmend._api.compare.api import compare
from kernmend._api.compare.result import Comparison, Score

__all__ = ["Comparison", "Score", "compare"]
