"""The commands, and how their arguments are parsed."""

import argparse
import re
from collections.abc import Sequence
from inspect import signature
from typing import Any, NoReturn

import kernmend as km
from kernmend._core.config import __version__
from kernmend._core.wording import flag
from kernmend.cli import flags

_SHORT = {"output": "-o", "quiet": "-q", "n_clusters": "-k", "k": "-k"}
_NEGATIVE = re.compile(r"-(inf|[\d.]+e[+-]?\d+)", re.IGNORECASE)
_STATUS = "Exit status: 0 done, 2 bad input, 3 not converged."

# name, module, what it does, its own flags
_FILE_COMMANDS = (
    ("affinity", "matrices", "valid affinities between the rows of a table", flags.AFFINITY),
    ("neighbors", "neighbors", "each row's nearest rows", flags.NEIGHBORS),
    ("distances", "neighbors", "the distances between the rows", flags.DISTANCES),
    ("calibrate", "matrices", "the nearest positive semi-definite matrix", flags.CALIBRATE),
    ("covariance", "tables", "a covariance that is safe to invert", flags.COVARIANCE),
    ("shrink", "matrices", "blend a matrix with a target until it is valid", flags.SHRINK),
    ("diagnose", "matrices", "what is wrong with a matrix", flags.shared("plot")),
    ("impute", "impute", "fill the missing cells of a table", flags.IMPUTE),
    ("fit", "models", "fit a model of a table, to apply to later files", flags.FIT),
    ("report", "models", "how well each column of a table can be filled", flags.REPORT),
    ("cocluster", "tables", "cluster the rows and columns together", flags.COCLUSTER),
    ("multiscale", "tables", "distances from co-clusterings at all scales", flags.MULTISCALE),
    ("cluster", "tables", "cluster the rows or the columns", flags.CLUSTER),
    ("compare", "tables", "rank the methods on your own table", flags.COMPARE),
)


class UsageError(Exception):
    """The arguments make no valid command."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse_arguments(argv: Sequence[str]) -> dict[str, Any]:
    """Return the options that were given, with `run` ("module:function") and all `flags`."""
    parser = _build_parser()
    arguments = vars(parser.parse_args([_respelled(argument) for argument in argv] or ["--help"]))
    del arguments["command"]
    return arguments


def _respelled(argument: str) -> str:
    if _NEGATIVE.fullmatch(argument):
        return " " + argument  # or argparse would take -1e-3 for a flag
    if argument.startswith("--"):  # --max_iter, as the library spells it
        name, equals, value = argument.partition("=")
        return name.replace("_", "-") + equals + value
    return argument


def _build_parser() -> argparse.ArgumentParser:
    description = "Trustworthy affinities from data with missing values."
    parser = _Parser(prog="kernmend", description=description, epilog=_STATUS)
    parser.add_argument("--version", action="version", version=f"kernmend {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module, summary, own in _FILE_COMMANDS:
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}.",
            usage="%(prog)s FILE [-o OUT] [options]",
            prog=f"kernmend {name}",
            epilog=_STATUS,
        )
        formats = "CSV, TSV, .xlsx, Parquet, .npy, .npz or LIBSVM; - is standard input"
        command.add_argument("file", metavar="FILE", nargs="?", default=None, help=formats)
        output = flags.MODEL_OUTPUT if name == "fit" else flags.OUTPUT
        _add_flags(command, output | _with_defaults(name, own))
        _add_flags(command.add_argument_group("reading (detected unless given)"), flags.READING)
        command.set_defaults(run=f"{module}:{name}", flags={*own, "check_input"})
    summary = "hide pixels of handwritten digits, and see what is recovered"
    demo = commands.add_parser("demo", help=summary, description=f"{summary.capitalize()}.")
    _add_flags(demo, flags.DEMO)
    demo.set_defaults(run="demo:demo", flags=set(flags.DEMO))
    return parser


def library_default(command: str, option: str) -> Any:
    """Return what the function behind a command takes for an option that is not given, or None."""
    function = getattr(km, {"shrink": "shrink_to_valid", "report": "fit"}.get(command, command))
    found = signature(function).parameters.get(option)
    return None if found is None or found.default is found.empty else found.default


def _with_defaults(command: str, own: flags.Flags) -> flags.Flags:
    described = dict(own)
    for name, settings in own.items():
        is_silent = "default" not in settings["help"] and settings.get("action") != "store_true"
        if is_silent and (default := library_default(command, name)) is not None:
            shown = ("off", "on")[default] if isinstance(default, bool) else default
            described[name] = settings | {"help": f"{settings['help']} (default: {shown})"}
    return described


def _add_flags(parser: Any, wanted: flags.Flags) -> None:
    for name, settings in wanted.items():
        short = [_SHORT[name]] if name in _SHORT else []
        parser.add_argument(*short, flag(name), **settings)
