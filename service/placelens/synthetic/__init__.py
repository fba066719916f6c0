"""The demo and its synthetic city."""
