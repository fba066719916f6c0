"""Reads of stored tables: computed columns and their refresh, SQL expressions and filters."""
