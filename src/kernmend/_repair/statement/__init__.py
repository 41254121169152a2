"""State a calibration: the matrix, its constraints, and whether they can be met."""
