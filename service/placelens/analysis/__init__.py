"""Statistics on stored results: counts, proportions, cell suppression and spatial spillover."""
