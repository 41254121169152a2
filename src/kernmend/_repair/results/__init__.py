"""From a solution to the result that the user gets, and its files."""
