"""The data sets of the experiments, and how their cells are hidden."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# File, the columns that hold numbers, and the column of classes.
_TABLES = {
    "Mice": ("mice_protein.csv", slice(1, 78), "class"),
    "Voice": ("lsvt_voice.csv", slice(0, 310), "class"),
    "Lung500": ("lung500.csv", slice(1, 501), "subtype"),
}
_INK = 127


@dataclass(frozen=True)
class Dataset:
    name: str
    values: np.ndarray
    labels: np.ndarray

    def hidden(self, observed: float, seed: int) -> np.ndarray:
        """Return the values with each cell kept by the chance `observed`, and NaN elsewhere."""
        kept = np.random.default_rng(seed).random(self.values.shape) < observed
        return np.where(kept, self.values, np.nan).astype(self.values.dtype)

    def sample(self, n: int | None) -> "Dataset":
        """Return n random rows, or all of them in random order if there are fewer."""
        if n is None:
            return self
        rows = np.random.default_rng(0).permutation(len(self.values))[:n]
        return Dataset(self.name, self.values[rows], self.labels[rows])

    def z_scored(self) -> "Dataset":
        centred = self.values - np.nanmean(self.values, axis=0)
        return Dataset(self.name, centred / np.nanstd(centred, axis=0, ddof=1), self.labels)


@dataclass
class Library:
    """Loads each data set once. `absent` says why any of them could not be had."""

    folder: Path
    download: bool = True
    absent: dict[str, str] = field(default_factory=dict)
    _loaded: dict[str, Dataset] = field(default_factory=dict)

    def available(self, *names: str) -> list[Dataset]:
        for name in names:
            if name not in self._loaded and name not in self.absent:
                try:
                    self._loaded[name] = Dataset(name, *self._load(name))
                except OSError as error:
                    self.absent[name] = str(error)
        return [self._loaded[name] for name in names if name in self._loaded]

    def _load(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name == "MNIST":
            pixels, labels = self._mnist()
            return (pixels > _INK).astype(np.float32), labels
        if name == "DNA":
            with np.load(self.folder / "dna.npz") as arrays:
                return arrays["X"].astype(np.float32), arrays["labels"]
        file, numbers, label = _TABLES[name]
        with (self.folder / file).open(newline="", encoding="utf-8") as text:
            header, *lines = csv.reader(text)
        values = np.array([[cell or "nan" for cell in line[numbers]] for line in lines], float)
        return values, np.array([line[header.index(label)] for line in lines])

    def _mnist(self) -> tuple[np.ndarray, np.ndarray]:
        file = self.folder / "mnist.npz"
        if file.exists() or not self.download:
            with np.load(file) as arrays:
                return arrays["pixels"], arrays["labels"]
        from sklearn import datasets

        print(f"{file} does not exist: loading MNIST from OpenML", flush=True)
        try:
            pixels, labels = datasets.fetch_openml(
                "mnist_784", version=1, return_X_y=True, as_frame=False
            )
        except (OSError, ValueError) as error:
            raise OSError(f"{file} does not exist, and OpenML failed: {error}") from error
        return pixels, labels.astype(int)
