"""Opens the pickles of release 0.1.0, which name its private classes. Only they load this package.

`paths/` is on `kernmend.__path__`, and has a module for each package of that release. Importing one
leads here, where all are replaced by stand-ins. Any name in a stand-in is a `Record` class.
"""

import sys
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import kernmend
from kernmend._released.results import Record
from kernmend._stored.results import FORMS

# These have no attributes for a `Record` to take, and unpickle as they always did.
_UNCHANGED = {kind: FORMS[kind].cls for kind in ("Change", "ObjectiveStep", "Step")} | {
    name: getattr(kernmend, name)
    for name in kernmend.__all__
    if name.endswith(("Error", "Warning"))
}


@cache
def _class_named(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return _UNCHANGED.get(name) or type(name, (Record,), {})


class _StandIns:
    """Finds and loads any module below a stand-in. It is asked for no others."""

    def find_spec(self, name: str, target: Any = None) -> ModuleSpec:
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module).update(__path__=[__file__], __getattr__=_class_named)
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


def _install() -> None:
    sys.path_importer_cache[__file__] = stand_ins = _StandIns()
    names = [f"kernmend.{path.stem}" for path in Path(__file__).with_name("paths").glob("*.py")]
    kernels = "kernmend._ext.pairwise_gower", "kernmend._ext.pairwise_ranks"
    for name in names + [name for name in kernels if find_spec(name) is None]:
        sys.modules[name] = module_from_spec(stand_ins.find_spec(name))


_install()
