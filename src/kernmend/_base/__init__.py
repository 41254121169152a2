"""Input checks, labels, threads, memory, progress and errors."""
