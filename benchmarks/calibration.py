"""How often 90% predictive intervals hold users' held-out totals. HPF, default settings."""

import probrec as pr
from benchmarks.harness import public_split


def main():
    for name in ("ml-100k", "filmtrust", "ml-1m", "citeulike-a"):
        train, test = public_split(name, seed=1)
        totals = pr.fit(pr.models.HPF(), train, progress=False).calibration(test).totals
        exactly = ", ".join(f"{group} {share:.1%}" for group, share in totals["covered_exactly"].items())
        print(f"{name:12} {totals.loc['all', 'covered']:.1%} with the bounds; in part: {exactly}")
