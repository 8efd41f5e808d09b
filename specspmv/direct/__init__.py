"""Complete factors of a square matrix: orderings, symbolic analysis, elimination and solves."""
