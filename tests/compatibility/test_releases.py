"""What each release offered, and what its users stored, still works. record.py made the files."""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from compatibility import interface, stored
from sklearn.base import clone

from kernmend.io import read_matrix

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
PLANNED_BREAKS = set(Path(__file__).with_name("planned_breaks.txt").read_text().splitlines())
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
    lost = sorted(lines(release, "names") - interface.public_names() - PLANNED_BREAKS)
    assert not lost, lost


@each_release
def test_flags_and_their_choices_are_kept(release):
    released = lines(release, "flags")
    assert sorted(released - interface.flags({line.split()[0] for line in released})) == []


def pickled_again(opened):
    """Return a copy, from a pickle that names nothing private but the function that opens it."""
    modules = set()

    class Watchful(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    copy = Watchful(io.BytesIO(pickle.dumps(opened))).load()
    assert {name for name in modules if name.startswith("kernmend._")} <= {"kernmend._stored"}
    return copy


@each_case("results")
def test_a_pickled_result_answers_as_it_did(release, name):
    opened = pickle.loads(files(release)[f"results/{name}.pickle"])
    expected = recorded(release, f"results/{name}")
    if name == "multiscale" and "objective" in expected:  # its blocks are found by today's search
        assert 0 < opened.coclustering(3, 2).objective <= expected.pop("objective")
    for result in (pickled_again(opened), opened):
        assert_same(stored.ask_result(result), expected)


@pytest.mark.long
@each_case("estimators")
def test_a_pickled_estimator_answers_about_as_it_did(release, name):
    opened = pickle.loads(files(release)[f"estimators/{name}.pickle"])
    table = stored.forms_of(inputs(release))[name.rpartition("-")[2]][0]
    answers, expected = stored.ask_estimator(opened, table), recorded(release, f"estimators/{name}")
    assert_same(stored.ask_estimator(pickle.loads(pickle.dumps(opened)), table), answers)
    assert repr(clone(opened)) == repr(opened)
    if "MultiscaleClustering" in name:  # its coordinates are those of the new fit
        del expected["transform"]
        assert np.mean(answers["predict"] == expected.pop("predict")) >= 0.75
    elif is_refitted(opened):
        now, then = answers["transform"].astype(float), np.array(expected.pop("transform"))
        assert np.linalg.norm(now - then) < 0.7 * np.linalg.norm(then - then.mean())
        if hasattr(opened, "kernel_"):
            assert_same({"known": now[: stored.N_NEW]}, {"known": then[: stored.N_NEW]})
    assert_same(answers, expected)


def is_refitted(estimator):
    """Whether it holds a statistical model, which today's replaces."""
    if hasattr(estimator, "estimator"):
        return estimator.estimator in ("model", "auto")
    return getattr(estimator, "method", "mean") not in ("mean", "mode", "zero")


@pytest.mark.long
def test_only_a_released_pickle_loads_the_migration():
    program = (
        "import sys, pickle, numpy; hooks = list(sys.meta_path); import kernmend\n"
        "pickle.loads(pickle.dumps(kernmend.calibrate(numpy.eye(2))))\n"
        "assert 'kernmend._released' not in sys.modules\n"
        "assert pickle.load(sys.stdin.buffer).shape == (24, 24) and sys.meta_path == hooks"
    )
    kept = files(RELEASES[0])["results/calibrate-unknown.pickle"]
    subprocess.run([sys.executable, "-c", program], input=kept, check=True)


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
