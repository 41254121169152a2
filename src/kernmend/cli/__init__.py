"""The `kernmend` command. Optional dependencies load only once a command needs them."""

from kernmend.cli.entry import main

__all__ = ["main"]
