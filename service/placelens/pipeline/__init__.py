"""One resumable runner for any per-photo function, in process or on Ray Data."""
