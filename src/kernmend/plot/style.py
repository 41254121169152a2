"""The colours and axes that all pictures share."""

from typing import Any

from kernmend._core.errors import import_optional

# Told apart also with red-green colour blindness.
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8c8c8c"
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", GREY)


def prepared_axes(ax: Any) -> Any:
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(figsize=(6, 4.2), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
