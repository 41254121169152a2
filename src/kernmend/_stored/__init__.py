"""What a pickle of a result holds: a call of `restore` on plain values.

Users' pickles name `kernmend._stored.restore`, so it never moves. They name no other part of the
package, which leaves every class free to change.
"""

import copyreg
from functools import partial
from typing import Any

from kernmend._stored.results import FORMS

VERSION = 1


def restore(kind: str, version: int, form: dict[str, Any]) -> Any:
    """Build a result from its saved form."""
    if version > VERSION or kind not in FORMS:
        raise ValueError(f"a newer kernmend pickled this {kind}; upgrade kernmend to open it")
    return FORMS[kind].build(form)


def _reduce(kind: str, result: Any) -> tuple[Any, ...]:
    return restore, (kind, VERSION, FORMS[kind].describe(result))


for _kind, _form in FORMS.items():
    copyreg.pickle(_form.cls, partial(_reduce, _kind))
