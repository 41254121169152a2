import numpy as np

from kernmend._core.conjugate_gradients import conjugate_gradients, dot_columns


def system(n=12):
    rng = np.random.default_rng(0)
    root = rng.standard_normal((n, 3 * n)) * np.logspace(0, 3, n)[:, None]
    return root @ root.T, rng.standard_normal((n, 3))


def test_a_preconditioner_solves_what_the_plain_loop_cannot_in_as_many_steps():
    A, B = system()
    options = {"most_steps": 14, "tol": 1e-9}
    assert not conjugate_gradients(A.dot, B[:, 0], **options).converged
    x, converged = conjugate_gradients(
        A.dot, B[:, 0], precondition=lambda r: r / A.diagonal(), **options
    )
    assert converged
    np.testing.assert_allclose(x, np.linalg.solve(A, B[:, 0]), rtol=1e-6)


def test_columns_are_separate_systems_and_a_zero_target_stays_zero():
    A, B = system()
    B[:, 1] = 0
    together = conjugate_gradients(A.dot, B, most_steps=3, dot=dot_columns).solution
    apart = [conjugate_gradients(A.dot, b, most_steps=3).solution for b in B.T]
    np.testing.assert_allclose(together, np.transpose(apart), rtol=1e-8)
    assert together[:, 0].all() and not together[:, 1].any()


def test_negative_curvature_ends_the_loop():
    x, converged = conjugate_gradients(np.negative, np.ones(3), most_steps=5)
    assert not converged and not x.any()
