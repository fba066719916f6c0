#!/usr/bin/env python3
"""`placelens train` as a Ray job: ray job submit -- jobs/train.py --store STORE --label COL --name RUN"""

import sys

from placelens.cli import main

main(["train", *sys.argv[1:]])
