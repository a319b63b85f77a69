"""The fault campaign of ``tests/faults.py``, for 100 seeds or for those given.

python -m benchmarks.faults [SEED ...]
"""

import sys
from collections import Counter

from benchmarks.inputs import SCRATCH, print_table
from tests.faults import FAULTS, Campaign


def main() -> None:
    campaign, tried, passed = Campaign(SCRATCH / "faults"), Counter[str](), Counter[str]()
    for seed in map(int, sys.argv[1:] or range(100)):
        fault = FAULTS[seed % len(FAULTS)]
        tried[fault] += 1
        try:
            campaign.trial(fault, seed)
            passed[fault] += 1
        except Exception as error:
            print(f"Trial {seed} ({fault}) failed: {type(error).__name__}: {error}", flush=True)
    print_table(["Fault", "Passed", "Trials"], [[fault, passed[fault], tried[fault]] for fault in tried])
    sys.exit(passed != tried)


if __name__ == "__main__":
    main()
