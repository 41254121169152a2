"""The options of `kernmend neighbors` and `kernmend distances`."""

from kernmend._api.affinity import ESTIMATORS
from kernmend._api.neighbors.index import DISTANCES as METRICS
from kernmend.cli.flags import Flags, shared

DISTANCES: Flags = {
    "metric": {"choices": METRICS, "help": "the distance of two rows"},
    "reference": {"metavar": "FILE", "help": "compare with the rows of this table instead"},
    "estimator": {"choices": ESTIMATORS, "help": "how to deal with holes"},
    **shared("between standardize implicit random_state n_threads memory_limit progress"),
}
NEIGHBORS: Flags = {
    "k": {"type": int, "metavar": "K", "help": "neighbours of each row"},
    "exact": {"action": "store_true", "help": "compare all pairs, however long the table"},
    **shared("model"),
    **DISTANCES,
}
