"""Splines, small matrices, and a bounded Newton method. None of it knows any physics."""
