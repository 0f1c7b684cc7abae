"""Penalised paths and Newton steps. It knows columns and labels, but no genes and no graphs."""
