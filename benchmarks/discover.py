"""`discover` against a pm4py script, and on large, wide and long logs.

    python -m benchmarks.discover [rival] [small] [shapes] [huge]

With no argument every part runs. All times are those of a whole process, unless a row says otherwise.
"""

import json
import math
import sys
import tempfile
import timeit
from pathlib import Path

from benchmarks.inputs import config_file, log_file, simulated_table, team
from benchmarks.measure import Cost, markdown, measure, pm_agents, python
from pm_agents.mining.discovery import discover_table

RIVAL = Path(__file__).with_name("discover_rival.py")


def _discover(log: Path, roles: int = 7, repeats: int = 1) -> Cost:
    return measure(pm_agents("discover", log, "--config", config_file(roles), "--json"), repeats=repeats)


def _require_agreement(ours: Cost, theirs: Cost) -> None:
    run, other = json.loads(ours.output)["runs"][0], json.loads(theirs.output)
    pairs = [(run["conformance"]["fitness"], other["fitness"]), (len(run["handoffs"]), len(other["handoffs"]))]
    for key in ("handoffs", "model_handoffs"):
        known = {(edge["from"], edge["to"]): edge for edge in run[key]}
        for edge in other[key]:
            pairs += [(known[edge["from"], edge["to"]][name], edge[name]) for name in edge.keys() - {"from", "to"}]
    if not all(math.isclose(a, b, abs_tol=1e-9) for a, b in pairs):
        raise SystemExit("pm-agents and the pm4py script disagree.")


def rival() -> str:
    ours, theirs = {}, {}
    for kind in ("XES", "Parquet"):
        log = log_file(1_000_000, f".{kind.lower()}")
        ours[kind] = _discover(log, repeats=2)
        theirs[kind] = measure([sys.executable, str(RIVAL), str(log), str(config_file())], repeats=2)
        _require_agreement(ours[kind], theirs[kind])
    rows = []
    for own, other in (("XES", "XES"), ("Parquet", "XES"), ("Parquet", "Parquet")):
        a, b = ours[own], theirs[other]
        rows.append([f"{own}: {a}", f"{other}: {b}", b.wall / a.wall, b.cpu / a.cpu, a.megabytes / b.megabytes])
    header = ["pm-agents, 1M events", "pm4py script", "Times faster", "By CPU time", "Share of its memory"]
    return markdown(header, rows)


def small() -> str:
    with tempfile.TemporaryDirectory() as folder:
        bare = measure(python("import pm4py"), repeats=5)
        full = measure(pm_agents("discover", log_file(315, ".csv"), "-o", folder), repeats=5)
    table, config = simulated_table(100_000), team()
    warm = min(timeit.repeat(lambda: discover_table(table, config), number=1, repeat=5))
    rows = [
        ["`import pm4py`", bare],
        [
            "`discover` with its report, about 57 conversations",
            f"{full} ({full.wall / bare.wall:.2f} times that; {full.cpu / bare.cpu:.2f} by CPU time)",
        ],
        ["Analysis of a table of 100,000 events, in a running process", f"{warm * 1000:.0f} ms"],
    ]
    return markdown(["Job", "Cost"], rows)


def shapes() -> str:
    rows = []
    for name, roles, turns in (
        ("7 roles", 7, 3.5),
        ("200 roles", 200, 3.5),
        ("20 turns", 7, 20),
        ("2,000 turns", 7, 2000),
    ):
        log, config = log_file(1_000_000, ".parquet", roles=roles, turns=turns), config_file(roles)
        document = _discover(log, roles)
        run = json.loads(document.output)["runs"][0]
        with tempfile.TemporaryDirectory() as folder:
            report = measure(pm_agents("discover", log, "--config", config, "-o", folder))
        check = measure(pm_agents("check", log, "--config", config, "--json"), allow=(0, 1))
        rows.append([name, f"{run['variant_count']:,} in {run['cases']:,}", document, report, check])
    return markdown(["1M events", "Variants in cases", "`discover --json`", "With the report", "`check --json`"], rows)


def huge() -> str:
    usual, large = (_discover(log_file(events, ".parquet")) for events in (1_000_000, 10_000_000))
    return markdown(["1M events", "10M events", "Times as long"], [[usual, large, large.wall / usual.wall]])


PARTS = {part.__name__: part for part in (rival, small, shapes, huge)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or PARTS:
        print(PARTS[chosen](), flush=True)
