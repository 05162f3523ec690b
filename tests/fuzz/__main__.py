"""A long run of the fuzzer. It carries on after failures, and saves each distinct one."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from pathlib import Path

from tests.fuzz.case import Case
from tests.fuzz.properties import CHEAP, COSTLY
from tests.fuzz.trial import Sandbox, try_seeds

BATCH = 250


def _run(options):
    """Gives the number of distinct failures, and of batches that could not be finished."""
    seeds, findings = range(options.seed, options.seed + options.graphs), {}

    def try_batch(batch):
        places = {finding.fault.place for finding in list(findings.values())}
        with closing(Sandbox()) as sandbox, suppress(BrokenProcessPool):  # onnxruntime can crash too.
            return sandbox.call(try_seeds, batch, options.shrink, places, options.quick)
        return None

    batches, lost = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)], 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for batch, found in zip(batches, pool.map(try_batch, batches), strict=True):
            lost += found is None
            for finding in found or ():
                if findings.setdefault(finding.name, finding) is finding:
                    print(f"{finding.save(options.out)}: {finding.fault.report.strip().splitlines()[-1]}")
            outcome = (
                "the generator crashed" if found is None else f"{len(findings)} distinct failures so far"
            )
            print(f"Seeds {batch[0]} to {batch[-1]}: {outcome}", flush=True)
    return len(findings) + lost


def _replay(folders):
    with closing(Sandbox()) as sandbox:
        faults = {folder: sandbox.examine(Case.load(folder), [*COSTLY, *CHEAP]) for folder in folders}
    for folder, fault in faults.items():
        print(f"{folder}: {f'{fault.kind}: {fault.report}' if fault else 'passes'}")
    return any(faults.values())


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph; the others count on from it")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="small graphs, and only the cheap properties")
    parser.add_argument("--shrink", type=float, default=60, help="the most seconds to shrink a failure for")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="where failures are saved")
    parser.add_argument("--replay", type=Path, nargs="+", metavar="FOLDER", help="check saved failures again")
    options = parser.parse_args()
    return 1 if (_replay(options.replay) if options.replay else _run(options)) else 0


if __name__ == "__main__":
    sys.exit(main())
