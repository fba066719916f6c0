#!/usr/bin/env python3
"""`placelens embed` as a Ray job.

ray job submit jobs/embed.py                # PLACELENS_SOURCE and PLACELENS_STORE, set on the cluster
ray job submit -- jobs/embed.py s3://bucket/photos --store s3://bucket/store
"""

import sys

from placelens.cli import main

main(["embed", "--ray", *sys.argv[1:]])
