"""The covariance of the columns of a table with holes."""
