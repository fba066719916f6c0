"""Tasks, splits, the model, its training loop and metrics.

Terms used throughout this package:

- A *unit* gets one label and one prediction. It is a bag of rows, or a single row in a task without bags.
- The *head* is the model that is trained on stored vectors. Its *members* form an ensemble.
- A *variant* is one model on one split: the head, or one of its baselines.
- A *candidate* is one combination of hyperparameters from the grid.
- A *leakage group* is a set of units that must not be divided between training and test data.
"""
