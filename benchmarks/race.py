"""Race fastkmeans against its peers on nine workloads, side by side on this machine.

usage: python -m benchmarks.race JOB [WORKLOAD ...] [--peers sklearn faiss] [--repeats 5]
"""

import argparse
import json
import statistics
import subprocess
import sys
from typing import Any

from .timing import best_environment
from .workloads import WORKLOADS, Workload

# Our entries, the peers, and how far our J may lie above a peer's for our time to count.
JOBS = {
    "lloyd": (["fastkmeans"], ["sklearn", "intelex", "faiss", "superkmeans"], 1.01),
    "predict": (["fastkmeans"], ["sklearn", "intelex", "faiss"], 1.0001),
    "seed": (["fastkmeans"], ["sklearn"], 1.05),
    "fit": (["fastkmeans"], ["sklearn", "intelex"], 1.001),
    "quick": (["fastkmeans-quick", "fastkmeans"], ["faiss", "superkmeans"], 1.001),
}


def run(job: str, library: str, workload: Workload, repeats: int) -> dict[str, Any]:
    arguments = job.replace("quick", "fit"), library, workload.path(), workload.k, repeats
    command = [sys.executable, "-m", "benchmarks.runners", *map(str, arguments)]
    output = subprocess.check_output(command, env=best_environment(library), text=True)
    result = json.loads(output.splitlines()[-1])
    print("  {:17}{seconds:9.4f} s  J={J:<13.7g}n_iter={n_iter}".format(library, **result))
    return result


def race(job: str, workload: Workload, peers: list[str], repeats: int) -> float:
    """Our smallest speed-up over any peer; 0 if we never reach some peer's J."""
    entries, _, slack = JOBS[job]
    ours, speedups = [run(job, entry, workload, repeats) for entry in entries], {}
    for peer in peers:
        theirs = run(job, peer, workload, repeats)
        other_start = (job, peer) == ("lloyd", "superkmeans")
        good = [r["seconds"] for r in ours if other_start or r["J"] <= slack * theirs["J"]]
        speedups[peer] = theirs["seconds"] / min(good, default=float("inf"))
    verdicts = (f"{s:.1f}x {peer}" if s else f"J above {peer}'s" for peer, s in speedups.items())
    print("  =>", ", ".join(verdicts), flush=True)
    return min(speedups.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", nargs="+")
    parser.add_argument("--repeats", type=int, default=5, help="fewer once 20 s are spent")
    args, speedups = parser.parse_args(), []
    for name in args.names or WORKLOADS:
        workload, peers = WORKLOADS[name], args.peers or JOBS[args.job][1]
        print(f"{args.job} {name} k={workload.k} {workload.dtype}", flush=True)
        speedups.append(race(args.job, workload, peers, args.repeats))
    mean = statistics.geometric_mean(speedups) if all(speedups) else 0
    print(f"{args.job}: worst {min(speedups):.2f}x, geometric mean {mean:.2f}x")


if __name__ == "__main__":
    main()
