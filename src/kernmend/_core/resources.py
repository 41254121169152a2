"""What a call may use, checked once and passed down as one value."""

from dataclasses import dataclass, replace

import numpy as np

from kernmend._core.memory import resolve_memory_limit
from kernmend._core.options import RandomState, as_seed, check_flag
from kernmend._core.threads import resolve_threads
from kernmend._core.types import MemoryLimit


@dataclass(frozen=True)
class Resources:
    """Threads, bytes of memory, the seed, and whether to draw a progress bar."""

    n_threads: int
    memory_limit: int
    seed: int = 0
    progress: bool = False

    @classmethod
    def of(
        cls,
        random_state: RandomState = None,
        n_threads: int | None = None,
        memory_limit: MemoryLimit | None = None,
        progress: bool = False,
    ) -> "Resources":
        return cls(
            resolve_threads(n_threads),
            resolve_memory_limit(memory_limit),
            as_seed(random_state),
            check_flag("progress", progress),
        )

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a stream that only the seed and the purpose decide, whatever ran before."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def quiet(self) -> "Resources":
        return replace(self, progress=False)
