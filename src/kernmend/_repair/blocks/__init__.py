"""The methods that project principal submatrices."""
