"""From a matrix to the arrays that the shared loops read."""
