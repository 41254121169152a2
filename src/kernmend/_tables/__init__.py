"""What every feature does with a table: scaling, labels, held-out cells and chunks."""
