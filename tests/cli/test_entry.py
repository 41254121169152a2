"""Exit statuses, pipes, pictures and the demo."""

import gzip
import inspect
import re
import subprocess
import sys

import pytest

import kernmend as km
from kernmend.cli import flags


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, **options)


def without(modules, line):
    """Run a command line as if these modules were not installed."""
    hidden = f"import sys; sys.modules.update(dict.fromkeys({modules.split()}))"
    return python("-c", f"{hidden}; import kernmend.cli as c; sys.exit(c.main({line.split()}))")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("repair table.csv", "invalid choice"),
        ("affinity absent.csv", "absent.csv: No such file"),
        ("affinity .", "directory"),
        ("affinity table.csv --metric cos", "--metric"),
        ("affinity table.csv --metric jaccard", "row 's0', column 'a'"),
        ("affinity table.csv --tol -1", "tol"),
        ("affinity table.csv --bounds 0", "--bounds"),
        ("affinity table.csv --neighbors 24", "23"),
        ("affinity table.csv --method-options colour=red", "colour"),
        ("affinity table.csv --memory-limit 10", "memory"),
        ("affinity table.csv -o a.doc", "a.doc"),
        ("affinity table.csv -o absent/a.csv", "does not exist"),
        ("affinity table.csv --plot a.doc", ".png"),
        ("calibrate table.csv", "square"),
        ("cluster table.csv -k 100", "n_clusters"),
        ("compare table.csv --labels colour", "no column 'colour'"),
        ("demo --hidden 1", "--hidden"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run, table, line, words):
    run(line).assert_refused(words)


def test_bad_input_leaves_the_old_output(run, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,oops\n5,6\n")
    (tmp_path / "out.csv").write_text("old")
    run("impute a.csv -o out.csv").assert_refused("line 3, column 2")
    assert (tmp_path / "out.csv").read_text() == "old"
    outcome = run("impute a.csv --missing oops --method mean")
    assert outcome.out == "x,y\n1,2\n3,4\n5,6\n"


def test_interrupt(run, table, monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(km, "covariance", interrupted)
    assert run("covariance table.csv").status == 130


@pytest.mark.parametrize(
    ("functions", "given", "own"),
    [
        (
            [km.affinity, km.calibrate],
            flags.AFFINITY,
            "scheduler neighbors plot",
        ),
        (
            [km.calibrate],
            flags.CALIBRATE,
            "scheduler neighbors plot covariance distances result",
        ),
        ([km.impute], flags.IMPUTE, "draws fill full_precision missing_is model result"),
        ([km.cocluster], flags.COCLUSTER, "result convex plot"),
        ([km.multiscale], flags.MULTISCALE, "result between neighbors plot"),
        ([km.cluster], flags.CLUSTER, "missing_is plot use_text"),
        ([km.compare], flags.COMPARE, "plot"),
    ],
)
def test_flags_are_the_library_options(functions, given, own):
    options = {name for function in functions for name in inspect.signature(function).parameters}
    assert set(given) - options == set(own.split())
    python_only = {"X", "A", "callback", "client", "overwrite", "calibrate_options"}
    python_only |= {"missing", "return_std"}  # as --missing-is and --result std
    python_only |= set(flags.READING)  # which every command has
    assert options - set(given) - python_only <= set(flags.BOX)  # affinity has --bounds


@pytest.mark.parametrize("command", ["", "affinity", "calibrate", "impute", "compare", "demo"])
def test_help(run, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        run(f"{command} --help")
    assert f"usage: kernmend {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "line",
    [
        "affinity table.csv",
        "affinity table.csv --estimator pairwise",
        "calibrate matrix.csv",
        "diagnose matrix.csv",
        "cocluster table.csv --gamma-rows 3 --gamma-columns 1",
        "multiscale table.csv",
        "cluster table.csv -k 2",
        "compare table.csv --task impute --methods mean,em",
    ],
)
def test_plot(run, table, matrix, tmp_path, line):
    assert run(f"{line} --plot a.svg").status == 0
    assert 'id="axes_1"' in (tmp_path / "a.svg").read_text()


@pytest.mark.long
def test_compressed_pipe_to_standard_output():
    text = gzip.compress("id;x;y\nZoë;1,5;2\n007;;4\n".encode("cp1252"))
    done = python("-m", "kernmend", "impute", "--method", "mean", input=text)
    assert (done.returncode, done.stdout.decode()) == (0, "id;x;y\nZoë;1,5;2\n007;1,5;4\n")
    assert b"cp1252" in done.stderr.splitlines()[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
def test_closed_pipe_is_quiet(table, tmp_path):
    command = [sys.executable, "-m", "kernmend", "affinity", tmp_path / "table.csv", "-q"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.long
def test_demo_needs_only_scikit_learn():
    done = without("pandas pyarrow openpyxl matplotlib", "demo")
    assert (done.returncode, done.stderr) == (0, b"")
    rows = re.findall(rb"(0\.\d{5}) +([\d.]+)%", done.stdout)
    (error_before, accuracy_before), (error_after, accuracy_after), _ = rows
    assert float(error_after) < float(error_before) / 2
    assert float(accuracy_after) > float(accuracy_before) + 10


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("sklearn", "demo", "sklearn"),
        ("pandas", "impute a.csv", "cli"),
        ("matplotlib", "demo --plot a.png", "plot"),
    ],
)
def test_a_missing_extra_is_named(module, line, extra):
    done = without(module, line)
    assert done.returncode == 2
    assert f"kernmend[{extra}]" in done.stderr.decode()
