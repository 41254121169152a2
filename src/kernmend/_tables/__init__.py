"""What every feature does with a table: checks, kinds, scaling, labels and held-out cells."""
