"""The terms that a kernel's chi2 is a sum of: one file a way to compute some blocks."""
