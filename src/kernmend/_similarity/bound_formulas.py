"""Lower and upper bounds on each metric over all completions of two sets of rows.

Every missing cell may be any number in `span`. A bound that comes out as NaN says nothing.
"""

from collections.abc import Callable

import numpy as np

from kernmend._similarity.planes import UNDERFLOW, Enclosure, Rows, rounding

Span = tuple[float, float]
Bounds = tuple[np.ndarray, np.ndarray]

# exp(-x) is zero in float64 from here on.
_LARGEST_EXPONENT = 750.0


def jaccard_bounds(a: Rows, b: Rows, span: Span) -> Bounds:
    """Exact: the missing bits all disagree, or all agree."""
    both = a.values.times(b.values)
    one_and_hole = a.values.times(b.holes) + a.holes.times(b.values)
    two_holes = a.holes.times(b.holes)
    shared_union = np.add.outer(a.values.sums, b.values.sums) - both - one_and_hole
    any_hole = np.add.outer(a.holes.sums, b.holes.sums) - two_holes
    lower = both / (shared_union + any_hole)
    could_agree = one_and_hole + two_holes
    upper = (both + could_agree) / (shared_union + could_agree)
    return lower, np.where(np.isnan(upper), lower, upper)


def inner_bounds(a: Rows, b: Rows, span: Span, shared: Enclosure | None = None) -> Bounds:
    """Exact: each feature's product takes its own extreme."""
    low, high = span
    if shared is None:
        shared = a.values.enclose(b.values)
    two_holes = a.holes.times(b.holes)
    corners = _product(np.array([low, low, high]), np.array([low, high, high]))
    lower = shared.low - _most_against_holes(a, b, lambda x: _largest_product(-x, span))
    upper = shared.high + _most_against_holes(a, b, lambda x: _largest_product(x, span))
    least, most = _product(two_holes, corners.min()), _product(two_holes, corners.max())
    lower += least - rounding(0) * np.abs(least)
    upper += most * (1 + rounding(0))
    return np.maximum(lower, 0) if low >= 0 or high <= 0 else lower, upper


def squared_norm_bounds(rows: Rows, span: Span) -> Bounds:
    low, high = span
    nearest, farthest = np.clip(0, low, high), np.maximum(-low, high)
    own, holes, slack = rows.squares.sums, rows.holes.sums, rows.slack
    return (
        np.maximum((own + holes * nearest**2) * (1 - slack) - UNDERFLOW, 0),
        (own + _product(holes, farthest**2)) * (1 + slack) + UNDERFLOW,
    )


def cosine_bounds(a: Rows, b: Rows, span: Span) -> Bounds:
    """The tighter of two: the inner product's bounds over the norms', and `_angle_bounds`."""
    a_norms, b_norms = (np.sqrt(squared_norm_bounds(rows, span)) for rows in (a, b))
    shortest, longest = np.outer(a_norms[0], b_norms[0]), np.outer(a_norms[1], b_norms[1])
    xy = a.values.enclose(b.values)
    xx, yy = a.squares.enclose(b.seen), a.seen.enclose(b.squares)
    lower, upper = _angle_bounds(xy, xx.low, yy.low, longest)
    least, most = inner_bounds(a, b, span, xy)
    return (
        np.fmax(lower, least / np.where(least < 0, shortest, longest)),
        np.fmin(upper, most / np.where(most > 0, shortest, longest)),
    )


def pearson_bounds(a: Rows, b: Rows, span: Span) -> Bounds:
    """`_angle_bounds` of the centred rows; centring again on the overlap only shortens a gap."""
    (a, a_longest), (b, b_longest) = _centred(a, span), _centred(b, span)
    count = a.seen.times(b.seen)
    x, y = a.values.enclose(b.seen), a.seen.enclose(b.values)
    x_most, y_most = np.abs(x.value) + x.error, np.abs(y.value) + y.error
    xy = a.values.enclose(b.values)
    covariance = Enclosure(
        xy.value - x.value * y.value / count,
        xy.error + (x.error * y_most + y.error * x_most) / count,
    )
    x_spread = a.squares.enclose(b.seen).low - x_most**2 / count
    y_spread = a.seen.enclose(b.squares).low - y_most**2 / count
    return _angle_bounds(covariance, x_spread, y_spread, np.outer(a_longest, b_longest))


def rbf_bounds(a: Rows, b: Rows, span: Span, root_gamma: float, exponents: np.ndarray) -> Bounds:
    """Exact: the missing cells equal their partners, or lie as far from them as they can.

    Bounds the exponent. `exponents` are those of the pairwise estimate.
    """
    low, high = span

    def term(gap: np.ndarray | float) -> np.ndarray:
        return np.minimum(np.square(root_gamma * gap), _LARGEST_EXPONENT)

    count = a.seen.times(b.seen)
    shared = np.where(count > 0, -exponents * (count / a.n_features), 0)
    # The kernels accept a cancellation of up to seven bits.
    slack = 256 * (a.slack + b.slack)
    unknown = _most_against_holes(a, b, lambda x: term(np.maximum(x - low, high - x)))
    unknown += a.holes.times(b.holes) * term(high - low)
    return -(shared + unknown) * (1 + slack), -shared * (1 - slack)


def spearman_bounds(a: Rows, b: Rows, span: Span, _: float, estimates: np.ndarray) -> Bounds:
    """Only a pair of complete rows is bounded: a hole can move every rank."""
    known = np.where(np.outer(a.holes.sums == 0, b.holes.sums == 0), estimates, np.nan)
    return known - rounding(a.n_features), known + rounding(a.n_features)


def gower_bounds(a: Rows, b: Rows, span: Span, _: float, estimates: np.ndarray) -> Bounds:
    """A feature that either row lacks adds from 0 to 1. The columns' ranges count as known."""
    share = a.seen.times(b.seen) / a.n_features
    shared = np.where(share > 0, estimates * share, 0)
    return shared * (1 - rounding(a.n_features)), shared + (1 - share) + rounding(a.n_features)


def _angle_bounds(xy: Enclosure, xx: np.ndarray, yy: np.ndarray, longest: np.ndarray) -> Bounds:
    """Bound a cosine by sums over the shared features and the largest product of the norms.

    1 -+ cos is half the squared length of x/|x| -+ y/|y|. The shared features alone contribute
    at least (sqrt(xx yy) -+ xy) / (|x| |y|) to that.
    """
    geometric = np.sqrt(np.maximum(xx, 0)) * np.sqrt(np.maximum(yy, 0))
    return (
        np.maximum(geometric + xy.low, 0) / longest - 1,
        1 - np.maximum(geometric - xy.high, 0) / longest,
    )


def _centred(rows: Rows, span: Span) -> tuple[Rows, np.ndarray]:
    """Centre rows on their observed means, and bound the norms that full centring can leave."""
    seen, holes = rows.seen.sums, rows.holes.sums
    means = rows.values.sums / np.maximum(seen, 1)
    rows, low, high = rows.minus(means), span[0] - means, span[1] - means
    # The mean minimises the squares, so any centre gives a bound. This one gives the best.
    share = holes / rows.n_features
    centre = np.where(holes > 0, np.clip((low + high) / 2, share * low, share * high), 0)
    observed = rows.minus(centre).squares
    unknown = _product(holes, np.maximum(centre - low, high - centre) ** 2)
    error = rows.slack * np.sqrt(rows.n_features) * observed.sizes
    return rows, np.sqrt((observed.sums + error + unknown) * (1 + rows.slack))


def _most_against_holes(a: Rows, b: Rows, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Bound from above the sum of `term` over the cells whose partner is missing."""

    def one_way(rows: Rows, others: Rows) -> np.ndarray:
        finite = rows.plane(lambda x: np.nan_to_num(term(x), posinf=0))
        most = finite.enclose(others.holes).high * (others.holes.sums > 0)
        unbounded = rows.plane(lambda x: np.isinf(term(x)))
        if unbounded.sums.any():
            most[unbounded.times(others.holes) > 0] = np.inf
        return most

    return one_way(a, b) + one_way(b, a).T


def _largest_product(x: np.ndarray, span: Span) -> np.ndarray:
    return _product(x, np.where(x > 0, span[1], span[0]))


def _product(x: np.ndarray, y: np.ndarray | float) -> np.ndarray:
    """Multiply, with 0 times infinity as 0 and NaN kept."""
    return np.where((x == 0) | ((y == 0) & (x == x)), 0.0, x * y)
