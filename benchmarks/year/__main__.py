"""`python -m benchmarks.year TRACE [--nodes N] [--plot FILE] [--report]`"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.year import history, tables, trace
from benchmarks.year.cases import CASES
from benchmarks.year.replay import replay


def main(argv: list[str] | None = None) -> None:
    about = "Replay a fault trace through the engine's decisions, with on_failure: hold and park at several budgets."
    parser = argparse.ArgumentParser(prog="python -m benchmarks.year", description=about)
    parser.add_argument("trace", type=Path, help="fault_trace.json of github.com/stepfun-ai/InfiniteHBD-Trace")
    parser.add_argument("--nodes", type=int, default=400, help="the fleet's size, with its faultless servers (400)")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="a .png or .svg file to draw")
    parser.add_argument("--report", action="store_true", help="instead, check the report and the lemon rule")
    args = parser.parse_args(argv)
    if args.plot and not (args.plot.suffix in (".png", ".svg") and args.plot.parent.is_dir()):
        parser.error(f"--plot needs a .png or .svg file in a directory that exists, and not {args.plot}")
    try:
        faults = trace.read(args.trace)
    except trace.TraceError as error:
        parser.error(str(error))
    if (servers := len({fault.server for fault in faults})) > args.nodes:
        parser.error(f"--nodes is {args.nodes}, but the trace names {servers} servers")

    if args.report:
        print(history.render(args.trace, faults, args.nodes))
        return
    results = {}
    with ProcessPoolExecutor() as pool:
        for case, figures in zip(CASES, pool.map(partial(replay, faults, args.nodes), CASES), strict=True):
            results[case] = figures
            print(f"replayed {len(results)} of {len(CASES)}", file=sys.stderr)
    print(tables.render(faults, results))
    if args.plot:
        from benchmarks.year.plot import plot  # matplotlib is slow to load

        plot(faults, results, args.plot)


if __name__ == "__main__":
    main()
