"""`map_tasks` without a cluster. tests/test_cluster.py runs it on one."""

import subprocess
import sys
from itertools import count

from placelens.utils.task_map import map_tasks

LOCAL_SCRIPT = """
import operator, sys
from placelens.utils.task_map import join_cluster, map_tasks
with join_cluster(None):
    print(list(map_tasks(None, operator.mul, 10, range(4))), "ray" in sys.modules)
"""


def test_local_map_is_ordered_and_does_not_import_ray():
    output = subprocess.check_output([sys.executable, "-c", LOCAL_SCRIPT], text=True)
    assert output == "[0, 10, 20, 30] False\n"


def test_local_map_consumes_tasks_lazily(store):
    tasks = count()
    results = map_tasks(store, pow, 2, tasks)
    assert [next(results) for _ in range(4)] == [1, 2, 4, 8]
    assert next(tasks) <= 6
