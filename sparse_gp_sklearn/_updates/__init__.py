"""Add rows to a fitted model, or leave some out."""
