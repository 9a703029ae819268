"""Kernels for one column."""
