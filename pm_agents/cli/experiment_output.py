"""What `trial` and `improve` print."""

from collections.abc import Iterable

from pm_agents.experiments.trial_results import TrialPlan
from pm_agents.mining.findings import Finding, counted
from pm_agents.report.compare_tables import Sheet
from pm_agents.report.terminal import console, print_findings, table, text


def print_plan(plan: TrialPlan, *, stderr: bool) -> None:
    out = console(stderr=stderr)
    out.print(text(f"Change: {'; '.join(plan.changes) or 'none'}."))
    out.print(text(f"It affects {plan.affected:,} of {counted(plan.conversations, 'conversation')}."))
    if plan.expected_calls:
        out.print(
            text(
                f"Expected: about {plan.expected_calls:,} calls for the first {counted(plan.first_pairs, 'pair')}"
                f", and at most {plan.max_calls:,} in all. Rerunning both configs would take about "
                f"{plan.rerun_calls:,}. Model {plan.model}, judge {plan.judge}."
            )
        )


def print_step(sentence: str) -> None:
    console(stderr=True).print(text(sentence))


def print_outcome(findings: list[Finding], simulated: bool, closing: str, sheets: Iterable[Sheet] = ()) -> None:
    out = console()
    out.print(text(f"{findings[0].text}{' (Simulated.)' * simulated}", "bold"))
    print_findings(out, [finding.text for finding in findings[1:]])
    for sheet in sheets:
        out.print(table(sheet.title, sheet.header, sheet.rows, left=sheet.left))
    if closing:
        out.print(text(closing))
