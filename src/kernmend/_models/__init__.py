"""Statistical models of a table with holes."""
