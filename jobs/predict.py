#!/usr/bin/env python3
"""`placelens predict` on a cluster's nodes: ray job submit -- jobs/predict.py RUN --store STORE"""

import sys

from placelens.cli import main

main(["predict", *sys.argv[1:]])
