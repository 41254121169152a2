"""What each release offered, and what its users stored, still works. record.py made the files."""

import importlib
import inspect
import json
import pickle
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from compatibility import interface, stored
from sklearn.base import clone

from kernmend.io import read_matrix

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
# Classes without a successor. Each lived for one call only, so no pickle holds one.
RETIRED = {
    "kernmend._repair.exact.ExactSolver",
    "kernmend._repair.dense.admm._Iterate",
    "kernmend._repair.dense.admm._WeightedProblem",
}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
pytestmark = pytest.mark.filterwarnings(
    "ignore::kernmend.DataWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


@cache
def files(release):
    with zipfile.ZipFile(release / "files.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@cache
def inputs(release):
    with zipfile.ZipFile(release / "files.zip") as archive, archive.open("inputs.npz") as file:
        return dict(np.load(file))


def lines(release, name):
    return set((release / f"{name}.txt").read_text().splitlines())


def each_case(kind):
    cases = [
        pytest.param(release, Path(name).stem, id=f"{release.name}-{Path(name).stem}")
        for release in RELEASES
        for name in files(release)
        if name.startswith(kind) and name.endswith(".json")
    ]
    assert cases
    return pytest.mark.parametrize(("release", "name"), cases)


def recorded(release, path):
    return json.loads(files(release)[f"{path}.json"])


def assert_same(answers, expected):
    for question, answer in expected.items():
        found, answer = np.asarray(answers[question]), np.asarray(answer)
        if answer.dtype.kind == "f":
            slack = 1e-4 * max(np.abs(np.nan_to_num(answer)).max(initial=0), 0.1)
            np.testing.assert_allclose(found, answer, rtol=0, atol=slack, err_msg=question)
        else:
            assert found.tolist() == answer.tolist(), question


@each_release
def test_names_arguments_and_defaults_are_kept(release):
    lost = sorted(lines(release, "names") - interface.public_names())
    assert not lost, lost


@each_release
def test_flags_and_their_choices_are_kept(release):
    released = lines(release, "flags")
    assert sorted(released - interface.flags({line.split()[0] for line in released})) == []


@each_release
def test_every_class_is_reachable_at_its_old_path(release):
    def is_reachable(path):
        module, _, name = path.rpartition(".")
        try:
            return inspect.isclass(getattr(importlib.import_module(module), name))
        except (ImportError, AttributeError):
            return False

    lost = sorted(path for path in lines(release, "classes") - RETIRED if not is_reachable(path))
    assert not lost, f"these need a row in kernmend/_moved.py: {lost}"


@each_case("results")
def test_a_pickled_result_answers_as_it_did(release, name):
    opened = pickle.loads(files(release)[f"results/{name}.pickle"])
    for result in (pickle.loads(pickle.dumps(opened)), opened):
        assert_same(stored.ask_result(result), recorded(release, f"results/{name}"))


@each_case("estimators")
def test_a_pickled_estimator_answers_as_it_did(release, name):
    opened = pickle.loads(files(release)[f"estimators/{name}.pickle"])
    fresh, table = stored.estimator_cases(inputs(release))[name]
    for estimator in (pickle.loads(pickle.dumps(opened)), opened):
        assert_same(stored.ask_estimator(estimator, table), recorded(release, f"estimators/{name}"))
    # A parameter that was added later needs a default on the class.
    assert clone(opened).get_params().keys() == fresh.get_params().keys()
    assert repr(opened) == repr(fresh)


@each_case("calibrations")
def test_a_saved_result_is_read_back(release, name, tmp_path):
    path = tmp_path / "saved.npz"
    path.write_bytes(files(release)[f"{name}-saved.npz"])
    expected, found = recorded(release, f"calibrations/{name}"), read_matrix(path)
    np.testing.assert_allclose(found.values, expected["matrix"], atol=1e-6)
    assert found.row_names == expected["labels"]


@each_case("calibrations")
def test_a_checkpoint_is_resumed(release, name, tmp_path):
    path = tmp_path / "checkpoint.npz"
    path.write_bytes(files(release)[f"{name}-checkpoint.npz"])
    expected, steps = recorded(release, f"calibrations/{name}"), []
    result = stored.calibration_cases(inputs(release))[name](checkpoint=path, callback=steps.append)
    n_saved = len(expected["residuals"])
    assert [step.residual for step in result.history[:n_saved]] == expected["residuals"]
    assert all(step.iteration > n_saved for step in steps)
    assert result.converged
    np.testing.assert_allclose(result.matrix, expected["matrix"], atol=5e-3)


@each_release
def test_no_retired_class_was_ever_stored(release):
    pickles = b"".join(kept for name, kept in files(release).items() if name.endswith(".pickle"))
    assert not [path for path in RETIRED if path.rpartition(".")[0].encode() in pickles]
