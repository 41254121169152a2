"""What the installed package offers, as lines of text that can be compared between versions."""

import contextlib
import importlib
import inspect
import io
import re

from kernmend.cli import main

MODULES = ("kernmend", "kernmend.sklearn", "kernmend.plot", "kernmend.io", "kernmend.distributed")
# Users receive these and never build them, so their constructors are free to change.
RESULTS = ("Affinity", "CoClustering", "Comparison", "Diagnosis", "Multiscale", "Dataset")
RESULTS += ("Covariance", "Neighbors", "Pooled", "TableModel")


def public_names():
    """One line for each name, member, and argument with its place and default."""
    lines = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            lines.add(path)
            if inspect.isclass(thing) and issubclass(thing, Exception):
                lines |= {f"{path} is a {base.__name__}" for base in thing.__mro__[1:-2]}
                continue
            if inspect.isclass(thing):
                lines |= _members(path, thing)
            if callable(thing) and name not in RESULTS:
                lines |= _arguments(path, thing)
    return lines


def _members(path, cls):
    lines = set()
    for base in cls.__mro__:
        if base.__module__.startswith("kernmend"):
            for name in [*vars(base), *inspect.get_annotations(base)]:
                # An estimator's data are its parameters, or come with the fit.
                is_data = not hasattr(getattr(cls, name, None), "__get__")
                if not name.startswith(("_", "set_")) and not (is_data and hasattr(cls, "fit")):
                    lines.add(f"{path}.{name}")
                    if inspect.isfunction(method := getattr(cls, name, None)):
                        lines |= _arguments(f"{path}.{name}", method)
    return lines


def _arguments(path, function):
    lines = set()
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.kind is not argument.VAR_KEYWORD:
            lines.add(f"{path}({argument.name})")
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            lines.add(f"{path}({argument.name} at {place})")
        if argument.default is not argument.empty:
            lines.add(f"{path}({argument.name}={argument.default!r})")
    return lines


def flags(commands):
    """One line for each flag of these commands, and for each choice that their help lists."""
    lines = set()
    for command in commands:
        text = io.StringIO()
        with contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
            main([command, "--help"])
        pattern = r"(?:^  |, )(--?[a-z][a-z-]*)(?: \{(.*?)\})?"
        for flag, choices in re.findall(pattern, text.getvalue(), re.MULTILINE):
            lines |= {f"{command} {flag} {choice}".strip() for choice in ["", *choices.split(",")]}
    return lines
