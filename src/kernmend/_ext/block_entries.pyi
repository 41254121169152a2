import numpy as np

def read_pieces(
    tile: np.ndarray,
    down: int,
    across: int,
    tile_size: int,
    members: np.ndarray,
    cuts: np.ndarray,
    message: np.ndarray,
    cursors: np.ndarray,
) -> None: ...
def add_pieces(
    tile: np.ndarray,
    down: int,
    across: int,
    tile_size: int,
    members: np.ndarray,
    cuts: np.ndarray,
    message: np.ndarray,
    cursors: np.ndarray,
    step: float,
    scratch: np.ndarray,
) -> float: ...
def exchange_pieces(
    block: np.ndarray,
    cuts: np.ndarray,
    tiles: np.ndarray,
    message: np.ndarray,
    at: int,
    to_block: bool,
) -> int: ...
