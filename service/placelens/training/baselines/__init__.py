"""Models that use no photos, against which a run is judged.

They are written in NumPy because every `train` fits them: importing scikit-learn takes longer than they do,
and they fit all folds and all classes at once.

Each model's settings are selected by its held-out error, which favours the baseline.
"""
