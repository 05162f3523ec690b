"""Runs all of onnx's node tests, or those that match a pattern, and counts the outcomes.

python -m tests.conformance [PATTERN] [--engine evaluator] [--form given] [--jobs 4]
"""

import argparse
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.conformance.suite import ENGINES, EXPECTED, FORMS, cases, outcome


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression, sought in each name")
    parser.add_argument("--engine", choices=ENGINES, default="compiled")
    parser.add_argument("--form", choices=FORMS, action="append", help="by default, all three")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    names, troubles = [name for name in cases() if re.search(options.pattern, name)], 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for form in options.form or FORMS:
            counts: Counter[str] = Counter()
            outcomes = pool.map(partial(outcome, form=form, run=ENGINES[options.engine]), names)
            for name, (kind, details) in zip(names, outcomes, strict=True):
                counts[kind] += 1
                if kind not in EXPECTED:
                    troubles += 1
                    print(f"{kind} {name} ({form}): {' '.join(details.split())[:300]}", flush=True)
            print(f"{form}: {', '.join(f'{count} {kind}' for kind, count in counts.most_common())}")
    return 1 if troubles else 0


if __name__ == "__main__":
    sys.exit(main())
