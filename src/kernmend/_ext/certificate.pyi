from numpy import ndarray

def gain_terms(
    start: ndarray,
    result: ndarray,
    slack: ndarray,
    weights: ndarray,
    lower: ndarray,
    upper: ndarray,
    diagonal: ndarray,
    reach: ndarray,
) -> tuple[float, float]: ...
