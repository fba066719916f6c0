"""A Python batch function over decoded photos, as a model for the pipeline."""
