"""A pickled `Dataset` names today's class, but has only the fields of its release."""

from typing import Any


def with_later_fields(state: dict[str, Any]) -> dict[str, Any]:
    """The other fields that it lacks have a default in the class."""
    return {"stored_types": {}} | state
