"""Rerun both papers' experiments and the package's own, and draw the validation figures.

    python benchmarks/papers [DATA_FOLDER] [--only NAME ...] [--redraw]

DATA_FOLDER holds the GitHub network, whose experiment is skipped without it. Everything is seeded
and runs on one thread. Exits non-zero if a check fails.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import claims
import pandas as pd
import paper_1
import paper_2
import report
import scanpy as sc
from threadpoolctl import threadpool_limits

# Each is a function that yields the rows of a table, and one that reports on that table.
EXPERIMENTS = {
    "paths": (paper_1.paths, paper_1.report_paths),
    "size": (paper_1.size, paper_1.report_size),
    "wide": (paper_1.wide, paper_1.report_wide),
    "density": (paper_1.density, paper_1.report_density),
    "contamination": (paper_2.contamination, paper_2.report_contamination),
    "sensitivity": (paper_2.sensitivity, paper_2.report_sensitivity),
    "github": (paper_2.github, paper_2.report_github),
    "intervals": (claims.intervals, claims.report_intervals),
    "flips": (claims.flips, claims.report_flips),
    "potts": (claims.potts, claims.report_potts),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="folder with the GitHub network")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--redraw", action="store_true", help="reuse the tables of an earlier run")
    parser.add_argument(
        "--tables",
        type=Path,
        default=Path(tempfile.gettempdir()) / "spatialising-validation",
        help="where each experiment's results are kept (default: %(default)s)",
    )
    parser.add_argument("--images", type=Path, default=report.IMAGES)
    return parser.parse_args()


def main(arguments):
    for folder in (arguments.tables, arguments.images):
        folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        (run, describe), table = EXPERIMENTS[name], arguments.tables / f"{name}.csv"
        print(f"\n## {name}", flush=True)
        if not (arguments.redraw and table.exists()):
            if name == "github":
                if arguments.data is None:
                    print("skipped: no DATA_FOLDER")
                    continue
                run = partial(run, arguments.data)
            start = time.process_time()
            pd.DataFrame(run()).to_csv(table, index=False)
            print(f"{time.process_time() - start:.0f} s of CPU")
        if figure := describe(pd.read_csv(table)):
            report.save(figure, arguments.images / f"{name}.png")


if __name__ == "__main__":
    sc.settings.verbosity = 0
    with threadpool_limits(1):
        main(parse_arguments())
    sys.exit(bool(report.missed))
