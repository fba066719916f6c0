#!/usr/bin/env python3
"""`placelens index` as a Ray job. Every node reads and encodes vectors.

ray job submit jobs/index.py                # PLACELENS_STORE, set on the cluster
ray job submit -- jobs/index.py --store s3://bucket/store
"""

import sys

from placelens.cli import main

main(["index", *sys.argv[1:]])
