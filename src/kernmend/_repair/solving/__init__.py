"""What the solvers share: settings, the choice among them, storage and checkpoints."""
