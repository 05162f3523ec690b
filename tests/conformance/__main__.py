"""Runs all of onnx's node tests, or those that match a pattern, and counts the outcomes.

python -m tests.conformance [PATTERN] [--engine evaluator] [--form given] [--jobs 4]
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial

from tests.conformance.suite import ENGINES, EXPECTED, FORMS, cases, outcome


def outcomes(
    test: Callable[[str], tuple[str, str]], names: list[str], jobs: int
) -> Iterator[tuple[str, str]]:
    """Goes on after a crash. That ends the whole pool, so the first test to be lost is tried again alone."""
    done, alone = 0, False
    while done < len(names):
        try:
            with ProcessPoolExecutor(1 if alone else jobs) as pool:
                for result in pool.map(test, names[done : done + 1] if alone else names[done:]):
                    done += 1
                    yield result
            alone = False
        except BrokenProcessPool:
            if alone:
                done += 1
                yield "crashed", "its process died"
            alone = not alone


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression, sought in each name")
    parser.add_argument("--engine", choices=ENGINES, default="compiled")
    parser.add_argument("--form", choices=FORMS, action="append", help="by default, all three")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    names, troubles = [name for name in cases() if re.search(options.pattern, name)], 0
    for form in options.form or FORMS:
        counts: Counter[str] = Counter()
        results = outcomes(partial(outcome, form=form, run=ENGINES[options.engine]), names, options.jobs)
        for name, (kind, details) in zip(names, results, strict=True):
            counts[kind] += 1
            if kind not in EXPECTED:
                troubles += 1
                print(f"{kind} {name} ({form}): {' '.join(details.split())[:300]}", flush=True)
        print(f"{form}: {', '.join(f'{count} {kind}' for kind, count in counts.most_common())}", flush=True)
    return 1 if troubles else 0


if __name__ == "__main__":
    sys.exit(main())
