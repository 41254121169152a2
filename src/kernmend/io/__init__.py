"""Read tables and matrices as people save them, and write results. Needs the `cli` extra."""

from kernmend._core.errors import import_optional

for _module in ("pandas", "pyarrow", "charset_normalizer", "xopen"):
    import_optional(_module, "cli")

from kernmend.io.dataset import Dataset  # noqa: E402
from kernmend.io.long import from_long  # noqa: E402
from kernmend.io.options import ReadOptions  # noqa: E402
from kernmend.io.reading import read_matrix, read_table  # noqa: E402

__all__ = ["Dataset", "ReadOptions", "from_long", "read_matrix", "read_table"]
