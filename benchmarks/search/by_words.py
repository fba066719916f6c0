"""Mean precision@10 of a search for each dish's name, in a store of the food photos embedded by siglip2.

python benchmarks/search/by_words.py FOOD_STORE
"""

import sys

import numpy as np

import placelens

store = placelens.open(sys.argv[1])
dishes = np.unique(placelens.scan(store, columns=["dish"])["dish"].to_pylist())
hits = placelens.search(store, text=[dish.replace("_", " ") for dish in dishes], encoder="siglip2")
print(f"precision@10: {np.mean(dishes[hits['query']] == hits['dish'].to_numpy()):.2f}")
