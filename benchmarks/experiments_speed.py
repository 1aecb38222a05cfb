"""Time and memory of `compare`, `trial` and `improve` as whole processes, on simulated inputs.

python -m benchmarks.experiments_speed
"""

import json
import tempfile
from pathlib import Path

from benchmarks.inputs import log_file
from benchmarks.measure import markdown, measure, pm_agents, python
from pm_agents.config import load_config
from pm_agents.simulation.world import default_world

SCRIPT = """
import sys, numpy, pandas
from scipy import stats
a, b = (pandas.read_parquet(path).query("`concept:name` == 'COMPLETE'").groupby("case:question").score.mean()
        for path in sys.argv[1:])
change = (b - a).dropna().to_numpy()
print(stats.ttest_1samp(change, 0).confidence_interval())
print(stats.permutation_test([change], numpy.mean, permutation_type="samples", batch=100).pvalue)
"""
_SCRIPT_EVENTS = 50_000


def compare_rows(folder):
    for events, roles, turns in [
        (300, 7, 3.5),
        (50_000, 7, 3.5),
        (500_000, 7, 3.5),
        (50_000, 200, 3.5),
        (50_000, 7, 2000),
    ]:
        logs = [log_file(events, ".parquet", roles=roles, turns=turns, seed=seed) for seed in (0, 1)]
        costs = [measure(pm_agents("compare", *logs, *option)) for option in (["--json"], ["-o", folder / "report"])]
        script = measure(python(SCRIPT, *logs)) if events <= _SCRIPT_EVENTS and roles == 7 else "-"
        yield [f"{2 * events:,} events, {roles} roles, {turns:g} turns", *costs, script]


def calling_rows(folder):
    config = load_config("balanced")
    (new := folder / "new.json").write_text(config.excluding(default_world(config).handoff_effects).to_json())
    for count in (300, 3000):
        asked, out = folder / f"{count}.csv", folder / str(count)
        asked.write_text("question\n" + "".join(f"Question {number}?\n" for number in range(count)))
        for command in (
            ["improve", "balanced", asked, "-o", out, "--model", "sim"],
            ["trial", out / "run", "--config", new],
        ):
            cost = measure(pm_agents(*command, "--json"))
            yield [f"`{command[0]}`", f"{count:,}", f"{json.loads(cost.output)['calls']:,}", cost]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Two runs", "`compare --json`", "With the report", "pandas and SciPy, final scores only"]
        print(markdown(header, compare_rows(Path(scratch))))
        print(markdown(["Command", "Questions", "Calls", "Cost"], calling_rows(Path(scratch))))
