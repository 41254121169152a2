"""Record the installed kernmend as a release: python tests/compatibility/record.py NAME

Run it with the oldest libraries that the release supports. Newer ones can open their pickles, but
not the other way round.
"""

import json
import pickle
import sys
import warnings
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import interface
import numpy as np
import stored

COMMANDS = ("affinity", "calibrate", "diagnose", "impute", "cocluster", "multiscale", "cluster")
COMMANDS += ("compare", "demo", "neighbors", "distances", "covariance", "shrink")


def as_json(answers):
    return json.dumps(answers, default=lambda value: np.asarray(value).tolist())


def record_files(archive, scratch):
    inputs = stored.draw_inputs()
    np.savez(scratch / "inputs.npz", **inputs)
    for name, (estimator, table) in stored.estimator_cases(inputs).items():
        kept = pickle.dumps(stored.fit(estimator, table))
        archive.writestr(f"estimators/{name}.pickle", kept)
        answers = stored.ask_estimator(pickle.loads(kept), table)
        archive.writestr(f"estimators/{name}.json", as_json(answers))
    for name, call in stored.result_cases(inputs).items():
        kept = pickle.dumps(call())
        archive.writestr(f"results/{name}.pickle", kept)
        archive.writestr(f"results/{name}.json", as_json(stored.ask_result(pickle.loads(kept))))
    for name, call in stored.calibration_cases(inputs).items():
        stopped = call(max_iter=2, checkpoint=scratch / f"{name}-checkpoint.npz")
        result = call()
        result.save(scratch / f"{name}-saved.npz")
        answers = {"residuals": [step.residual for step in stopped.history]}
        answers |= {"matrix": result.matrix, "labels": result.labels}
        archive.writestr(f"calibrations/{name}.json", as_json(answers))
    for path in sorted(scratch.iterdir()):
        archive.write(path, path.name)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(__file__).parent / "releases" / sys.argv[1]
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in {
        "names": interface.public_names(),
        "flags": interface.flags(COMMANDS),
    }.items():
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
    with (
        zipfile.ZipFile(folder / "files.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        TemporaryDirectory() as scratch,
    ):
        record_files(archive, Path(scratch))
