"""Critical values along contours, from one pool of weighted trials."""
