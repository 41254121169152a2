"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from kernmend._core.errors import import_optional

import_optional("matplotlib", "plot")

from kernmend.plot.eigenvalues import spectrum  # noqa: E402
from kernmend.plot.missing import fills, holes  # noqa: E402
from kernmend.plot.runs import comparison, convergence, scales  # noqa: E402
from kernmend.plot.tables import heatmap  # noqa: E402

__all__ = ["comparison", "convergence", "fills", "heatmap", "holes", "scales", "spectrum"]
