"""A Gaussian model of rows with holes, which the fitted models and co-clustering share."""
