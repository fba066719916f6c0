"""Adds rows to a store: assigns ids, and detects new, moved and edited photos."""
