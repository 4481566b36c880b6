"""`python -m tests.simulator --seeds 10000`, or `--replay SEED` for one seed with its audit trails."""

import argparse
import gc
import os
import sys
from collections import Counter
from multiprocessing import Pool

from tests.simulator.simulation import simulate
from tests.simulator.truth import Violation


def attempt(seed):
    try:
        return seed, None, Counter(run.outcome or "other" for run in simulate(seed).runs.values())
    except (Violation, Exception) as error:
        return seed, repr(error), Counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--replay", type=int)
    options = parser.parse_args()
    os.environ["POWERTOOLS_METRICS_DISABLED"] = "true"
    if options.replay is not None:
        simulate(options.replay, trace=print)
        return 0
    gc.set_threshold(50_000)  # a seed makes little garbage, and collecting it often takes a tenth of the time
    failures, outcomes = 0, Counter()
    with Pool(maxtasksperchild=20) as pool:
        for seed, failure, ended in pool.imap(
            attempt, range(options.first, options.first + options.seeds), 25
        ):
            outcomes += ended
            if seed % 1000 == 999:
                print(f"up to seed {seed}: {failures} failed", flush=True)
            if failure:
                failures += 1
                print(f"seed {seed}: {failure}", flush=True)
    print(f"runs by outcome: {dict(outcomes)}\n{options.seeds - failures} passed, {failures} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
