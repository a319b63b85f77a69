"""A study file, validated, and carried out by the public functions."""
