"""Each feature beside its fastest peer, on simulated inputs: time, peak memory and the answer.

python -m benchmarks [JOB...] [--sizes small,large,tenfold] [--folder FOLDER]
"""

import argparse
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.speed import buildings, composite, gps, lidar, networks, projects, roads, sar
from benchmarks.speed.harness import Bench

JOBS = {
    name: job
    for module in (gps, roads, buildings, sar, lidar, composite, projects, networks)
    for name, job in module.JOBS.items()
}


def size(text: str) -> str | int:
    return text if text in ("small", "large", "tenfold") else round(float(text))


parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOBS)}")
parser.add_argument(
    "--sizes",
    type=lambda text: [size(each) for each in text.split(",")],
    default="small,large,tenfold",
    help="small, large, tenfold, or a number of the job's units such as 1e7",
)
parser.add_argument("--runs", type=int, default=2, help="each time is the best of so many")
parser.add_argument("--first", action="store_true", help="also time a command that must compile")
parser.add_argument("--folder", type=Path, help="keeps the inputs for the next time")
options = parser.parse_args()
for unknown in set(options.jobs) - JOBS.keys():
    parser.error(f"there is no job '{unknown}'; choose from {', '.join(JOBS)}")

failures = []
for name in options.jobs or JOBS:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(JOBS[name], options.folder or Path(scratch), Path(scratch), options.runs)
        for each in options.sizes:
            try:
                bench.scale(name) if each == "tenfold" else bench.compare(name, each, options.first)
            except AssertionError as error:
                print(f"  THE ANSWERS DIFFER: {error}")
                failures.append(name)
            except Exception:  # The other jobs' figures are still worth having.
                traceback.print_exc()
                failures.append(name)
sys.exit(f"Failed: {', '.join(failures)}." if failures else 0)
