"""Plumbing for long work: random streams, precision, stores, progress and workers."""
