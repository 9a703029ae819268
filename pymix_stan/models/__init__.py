"""Model specifications, and what takes them from data to a fit."""
