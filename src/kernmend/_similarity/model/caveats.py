"""Tell the user where the model had little to go on."""

from kernmend._core.errors import DataWarning, warn
from kernmend._core.wording import listing
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._tables.coverage import Coverage
from kernmend._tables.overlap import disjoint_pairs

_NAMED = 5


def warn_of_assumptions(estimate: ModelEstimate) -> int:
    """Give one warning for empty rows and columns, and undefined pairs.

    Returns the number of undefined pairs.
    """
    table, source = estimate.table, estimate.source
    coverage, sentences = Coverage.of(table), []
    if empty := coverage.describe(table):
        sentences.append(
            f"{empty} The model takes an empty sample for an average one, "
            "and leaves an empty feature out."
        )
    if source.n_undefined:
        rows = source.undefined_rows
        names = listing([table.name_row(i) for i in rows[:_NAMED]], _NAMED, len(rows))
        cause = "constant" if estimate.record.is_centred else "all zero"
        sentences.append(
            f"{source.n_undefined:,} pairs are undefined and were set to 0: "
            f"{names} {'is' if len(rows) == 1 else 'are'} {cause}."
        )
    # Two rows are tied together by all the others. Nothing ties two columns that never meet.
    n_apart, first = disjoint_pairs(table) if table.is_transposed else (0, None)
    if first is not None:
        sentences.append(
            f"{n_apart:,} pair{'s are' if n_apart > 1 else ' is'} never observed together, first "
            f"{' and '.join(map(table.name_row, first))}. The data do not determine such a "
            "pair's affinity: it is a guess from the other columns."
        )
    if sentences:
        warn(" ".join(sentences), DataWarning)
    return min(source.n_undefined + n_apart, source.n * (source.n - 1) // 2)
