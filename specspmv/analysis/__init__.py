"""Lazy facts about a matrix."""
