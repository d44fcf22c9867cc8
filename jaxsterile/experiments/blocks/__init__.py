"""The kinds of likelihood: one file each, behind `Block`. `kinds.py` chooses among them."""
