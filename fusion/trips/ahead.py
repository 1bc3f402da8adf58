"""Compiling the map matcher on another core, while a first run compiles the stages before it."""

import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pandas as pd
import shapely
from dask.system import CPU_COUNT

from fusion.roads import matching
from fusion.roads.graph import edge_table
from fusion.trips.fixes import mark_steady


def compiling_matcher() -> AbstractContextManager[Any]:
    """After this block the matcher is in numba's cache. Numba compiles in one thread at a time."""
    first, matcher = mark_steady, matching.match_trips
    is_first_run = first.stats.cache_misses and not matcher.signatures  # type: ignore[attr-defined]
    if not is_first_run or CPU_COUNT < 2:
        return nullcontext()
    # If it fails, the matcher is compiled here instead. -P keeps the user's folder off the path.
    words = [sys.executable, "-P", "-c", f"import {__name__} as own; own.match_one_trip()"]
    return subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def match_one_trip() -> None:
    road = edge_table(shapely.linestrings([[(0, 0), (100, 0)]]), None)
    matching.Matcher(road).match(pd.DataFrame({"x": [0, 50, 100], "y": 0, "time": 0, "trip": 0}))
