"""Results as Markdown tables, CSV files and plots."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import SupportsFloat

from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_PANELS_PER_LINE = 2
_MARKERS = "osv^D<>PX*"


@dataclass
class Panel:
    """One table and one plot: a value for each method at each x."""

    title: str
    x_name: str
    xs: list[float]
    digits: str = ".3f"
    log_axes: str = ""
    series: dict[str, list[float]] = field(default_factory=dict)

    def add(self, method: str, value: SupportsFloat) -> None:
        """Append a method's value at its next x."""
        self.series.setdefault(method, []).append(float(value))

    def markdown(self) -> str:
        lines = [[f"{self.title}; {self.x_name} =", *(f"{x:g}" for x in self.xs)]]
        lines.append(["---"] * len(lines[0]))
        lines += [[name, *(f"{y:{self.digits}}" for y in ys)] for name, ys in self.series.items()]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def draw(self, ax: Axes, methods: list[str]) -> None:
        """Plot each series in the colour that its place in `methods` gives it."""
        for name, ys in self.series.items():
            place = methods.index(name)
            ax.plot(
                self.xs,
                ys,
                color=colormaps["tab10"](place % 10),
                marker=_MARKERS[place % 10],
                markersize=3.5 if len(ys) < 12 else 0,
                linestyle=":" if name.endswith("(published)") else "-",
                linewidth=1.3,
                label=name,
            )
        ax.set(title=self.title, xlabel=self.x_name)
        ax.grid(alpha=0.25)
        if "y" in self.log_axes:
            ax.set_yscale("log")
        if "x" in self.log_axes:
            ax.set_xscale("log")
            ax.set_xticks(self.xs, [f"{x:g}" for x in self.xs])
            ax.xaxis.set_minor_locator(ticker.NullLocator())


def write_section(folder: Path, name: str, panels: list[Panel]) -> str:
    """Write NAME.csv and NAME.png, and return the tables as Markdown."""
    with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["table", "method", "x_name", "x", "value"])
        for panel in panels:
            for method, ys in panel.series.items():
                points = zip(panel.xs, ys, strict=True)
                writer.writerows([panel.title, method, panel.x_name, x, y] for x, y in points)
    _figure(panels).savefig(folder / f"{name}.png", dpi=80)
    return "\n".join([f"![{name}]({name}.png)\n", *(panel.markdown() for panel in panels)])


def _figure(panels: list[Panel]) -> Figure:
    across, down = min(len(panels), _PANELS_PER_LINE), -(-len(panels) // _PANELS_PER_LINE)
    figure = Figure(figsize=(4.4 * across + 2.4, 3.3 * down), layout="constrained")
    methods = list(dict.fromkeys(name for panel in panels for name in panel.series))
    lines = {}
    for place, panel in enumerate(panels, 1):
        ax = figure.add_subplot(down, across, place)
        panel.draw(ax, methods)
        lines.update({str(line.get_label()): line for line in ax.get_lines()})
    figure.legend(list(lines.values()), list(lines), loc="outside right center", frameon=False)
    return figure
