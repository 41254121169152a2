"""The command `shrink`."""

from typing import Any

import numpy as np

import kernmend as km
from kernmend.cli.console import Console
from kernmend.cli.job import Job
from kernmend.io.output import matrix_output


def shrink(arguments: dict[str, Any], console: Console) -> None:
    """Blend a matrix with a target until it is valid."""
    job = Job(arguments, console)
    given = job.read_matrix(needs_diagonal=True, repairs=True)
    job.expect_pairs(given.values.shape[0], given.id_column, None)
    job.load_option("target")
    job.load_mask()
    matrix, share = km.shrink_to_valid(given.labelled(), **job.options)
    values = np.asarray(matrix)
    job.write(matrix_output(len(values), lambda start, stop: values[start:stop], given.id_column))
    console.say(f"Result: the share of the target is {share:.10g}")
