"""The imputers that are asked for by name, and the values that a fill may take."""
