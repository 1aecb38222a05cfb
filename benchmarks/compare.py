"""`compare` against a pandas and SciPy script, as whole processes: `python -m benchmarks.compare`."""

import tempfile
from pathlib import Path

from benchmarks.inputs import log_file
from benchmarks.measure import markdown, measure, pm_agents, python

SCRIPT = """
import sys, numpy, pandas
from scipy import stats
a, b = (pandas.read_parquet(path).query("`concept:name` == 'COMPLETE'").groupby("case:question").score.mean()
        for path in sys.argv[1:])
change = (b - a).dropna().to_numpy()
print(stats.ttest_1samp(change, 0).confidence_interval())
print(stats.permutation_test([change], numpy.mean, permutation_type="samples", batch=100).pvalue)
"""


def compare_rows(folder):
    for events, turns in [(300, 3.5), (50_000, 3.5), (50_000, 2000)]:
        logs = [log_file(events, ".parquet", turns=turns, seed=seed) for seed in (0, 1)]
        costs = [measure(pm_agents("compare", *logs, *option)) for option in (["--json"], ["-o", folder / "report"])]
        script = measure(python(SCRIPT, *logs))
        yield [f"{2 * events:,} events, {turns:g} turns", *costs, script]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Two runs", "`compare --json`", "With the report", "pandas and SciPy, final scores only"]
        print(markdown(header, compare_rows(Path(scratch))))
