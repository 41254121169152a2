"""The solver that works on an n x k factor."""
