"""Choosing and scoring gene panels."""
