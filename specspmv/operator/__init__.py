"""The operator that users hold, and the state behind it."""
