"""Encodes photos and texts as vectors. It imports neither Ray, Lance nor Arrow."""
