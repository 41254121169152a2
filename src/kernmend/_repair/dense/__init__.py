"""Solvers that decompose the whole matrix: Dykstra, Newton and ADMM."""
