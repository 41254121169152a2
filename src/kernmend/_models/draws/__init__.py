"""Several draws of the holes of a table, and the pooling of what is estimated from them."""
