"""The demo's short tour on a terminal."""

from pathlib import Path

from pm_agents.mining.pruning.results import Pruning
from pm_agents.mining.results import Discovery
from pm_agents.report.prune_terminal import print_pruning
from pm_agents.report.terminal import console, print_findings, text


def print_demo(discovery: Discovery, pruning: Pruning, report: Path) -> None:
    out = console()
    out.print("The sample log is simulated, with one planted weak handoff.\n")
    out.print(text("discover and check", "bold underline"))
    print_findings(out, (finding.text for finding in discovery.runs[0].findings if finding not in pruning.findings))
    out.print(text("\nprune", "bold underline"))
    print_pruning(pruning)
    out.print(
        text(f"\nOpen {report} in a browser. The pruned config and the log are beside it.", "bold"), soft_wrap=True
    )
    out.print("Then try your own traces:  pm-agents discover PATH")
