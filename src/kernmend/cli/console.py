"""Everything that a command says on standard error."""

import re
import sys
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from kernmend._core.wording import counted

_KEYWORD = re.compile(r"""`?\b([a-z_]+)=(?:'([\w.]+)'|"([\w.]+)"|([\w.+-]*\w))`?""")


class Console:
    """Write one-line messages, in which the library's `max_iter=5` reads `--max-iter 5`."""

    def __init__(self, flags: Collection[str] = (), quiet: bool = False) -> None:
        self._flags, self.quiet = flags, quiet
        self._held: list[str] = []
        self.cleanup = ExitStack()  # closed when the command ends

    def hold(self, message: str) -> None:
        """Keep a remark until the next one, so that bad input gives a single line."""
        self._held.append(message)

    def say(self, message: str) -> None:
        """Write part of the summary."""
        self.release()
        if not self.quiet:
            self._write(message)

    def release(self) -> None:
        """Write the remarks that were kept back."""
        held, self._held = self._held, []
        for message in held:
            self.say(message)

    def warning(self, message: str) -> None:
        """Write a warning, also when quiet."""
        self.release()
        self._write(f"kernmend: warning: {self._in_flags(message)}")

    def error(self, message: str) -> None:
        """Write the one line that explains a failure."""
        self._write(f"kernmend: error: {self._in_flags(message)}")

    def _in_flags(self, message: str) -> str:
        def as_flag(match: re.Match[str]) -> str:
            if match[1] not in self._flags:
                return match[0]
            name, value = match[1].replace("_", "-"), match[2] or match[3] or match[4]
            spelled = {"True": f"--{name}", "False": f"--no-{name}", "None": f"--{name} free"}
            return spelled.get(value, f"--{name} {value}")

        # Some messages give both the keyword and, in brackets, its flag.
        return re.sub(r"(--[\w-]+(?: \S+)?) \(\1\)", r"\1", _KEYWORD.sub(as_flag, message))

    @staticmethod
    def _write(message: str) -> None:
        if sys.stderr is not None:  # or print would mix the message into the result
            print(re.sub(r"\s*[\r\n]\s*", " ", message), file=sys.stderr, flush=True)


def convergence(result: Any) -> str:
    """Say how a solver ended."""
    ending = "converged in" if result.converged else "NOT converged after"
    return f"{ending} {counted(result.n_iter, 'iteration')}"
