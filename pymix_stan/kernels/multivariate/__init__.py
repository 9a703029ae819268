"""Kernels for several continuous columns."""
