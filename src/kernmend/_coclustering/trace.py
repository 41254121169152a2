"""The history of a co-clustering run."""

from dataclasses import dataclass

from kernmend._core.progress import Callback, Monitor, Step


@dataclass(frozen=True, slots=True)
class ObjectiveStep(Step):
    """A step that also holds the objective, in the data's units."""

    objective: float


class Trace(Monitor):
    """A monitor whose steps carry the objective. `unit` converts it to the data's units."""

    def __init__(
        self, label: str, tol: float, unit: float, callback: Callback | None, progress: bool
    ) -> None:
        super().__init__(label, tol=tol, callback=callback, progress=progress)
        self._unit = unit
        self._user_callback, self._callback = callback, None

    def step(self, residual: float, objective: float) -> bool:
        """Add a step, and return whether the callback asked to stop."""
        self.record(residual)
        last = self.history[-1]
        objective = objective * self._unit * self._unit
        self.history[-1] = ObjectiveStep(last.iteration, last.seconds, last.residual, objective)
        if self._user_callback is not None and self._user_callback(self.history[-1]):
            self.stopped = True
        return self.stopped
