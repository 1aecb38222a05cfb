"""Run one recipe of docs/frameworks.md, as it is printed there, against the stub server.

In an empty folder, with the recipe's packages:

    pm-agents config export verification-heavy-pruned --json > team.json
    python run_recipe.py "LangGraph"
    pm-agents check result.json --config verification-heavy-pruned

The stub opens with artifact_parser, asks once for a role that may not follow it, and then takes allowed routes.
"""

import json
import os
import sys
from pathlib import Path

from stub import HERE, Stub

heading = sys.argv[1]
page = (HERE.parents[2] / "docs" / "frameworks.md").read_text()
recipe = page.split(f"## {heading}\n")[1].split("```python\n")[1].split("```")[0]

FIRST, FORBIDDEN, SECOND, LAST = "artifact_parser", "benchmark_answer_judge", "domain_reasoner", "counterexample_hunter"
if heading in ("AutoGen", "AG2 before 1.0"):
    script = {role: ["42."] * 50 for role in (FIRST, FORBIDDEN, SECOND, LAST)}
    script["selector"] = [FIRST, FORBIDDEN, SECOND, *[LAST if heading != "AutoGen" else "FINAL"] * 50]
else:
    script = {FIRST: [[f"transfer_to_{FORBIDDEN}"], [f"transfer_to_{SECOND}"], "Done."], LAST: ["42."]}
    script[SECOND] = [[f"transfer_to_{LAST}"], "Done."]

personas = json.loads(Path("team.json").read_bytes())["personas"]
stub = Stub(**script)
stub.speaker_of = lambda prompt: next(
    (role for role, text in personas.items() if prompt.startswith(text[:40])), "selector"
)
os.environ["OPENAI_BASE_URL"] = stub.url
if heading == "OpenAI Agents SDK":
    import agents

    agents.set_default_openai_api("chat_completions")
    del script[FIRST][0]  # The SDK stops the run at a handoff that it did not offer.
exec(recipe, {"__name__": "recipe"})
