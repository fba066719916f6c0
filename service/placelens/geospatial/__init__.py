"""Geodesy, joins, crosswalks, derived columns and label rules, point sampling and photo pairing."""
