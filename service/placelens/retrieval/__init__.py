"""Exact and indexed search, confusions and duplicates."""
