"""Helpers that every layer may use: arrays, URIs, errors, progress, environment and the Ray session."""
