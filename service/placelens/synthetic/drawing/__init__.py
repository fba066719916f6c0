"""Flat illustrations that stand in for photos in the synthetic city."""
