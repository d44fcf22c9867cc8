"""Coarse scans, which find where the minima are."""
