"""Report pages, figures, maps, tables, methods text and contact sheets."""
