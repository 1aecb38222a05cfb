"""A comparison in the terminal."""

from pm_agents.mining.comparison.results import Comparison
from pm_agents.report import compare_tables as tables
from pm_agents.report.terminal import console, print_findings, table, text


def print_comparison(comparison: Comparison) -> None:
    out = console()
    if comparison.simulated:
        out.print(text("Simulated data.", "yellow"))
    print_findings(out, [finding.text for finding in comparison.findings])
    out.print()
    # The findings have the intervals and detectable differences, and a terminal has no room to repeat them.
    sheets = [
        tables.run_sheet(comparison).without("95% interval"),
        tables.contrast_sheet(comparison).without("Pairs", "95% interval", "Detectable", "p (Holm)"),
    ]
    if len(comparison.contrasts) == 1:
        sheets += [tables.category_sheet(comparison.contrasts[0]), tables.handoff_sheet(comparison.contrasts[0], 5)]
    for sheet in sheets:
        if sheet.rows:
            out.print(table(sheet.title, sheet.header, sheet.rows, left=sheet.left))
    if comparison.files:
        out.print(text(f"Report: {comparison.files[0]}"))
