"""Process mining for teams of LLM agents. Each command is a function of the same name here."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# pm4py reads these once, when it is first imported.
os.environ.setdefault("PM4PY_SHOW_PROGRESS_BAR", "False")
os.environ.setdefault("PM4PY_SHOW_INTERNAL_WARNINGS", "False")

if TYPE_CHECKING:
    from pm_agents.config import Config as Config

# Loaded on first use, because pandas and pm4py take over a second to import.
_HOMES = {
    "Config": "config",
    "load_config": "config",
    "Handoff": "roles",
    "PmAgentsError": "errors",
    "ReadOptions": "eventlog.options",
    "read_log": "eventlog.read",
    **{name: f"api.{name}" for name in ("demo", "export", "discover", "check", "prune", "ask", "run", "judge")},
    **{name: f"api.{name}" for name in ("leaderboard", "compare", "trial", "improve")},
    **dict.fromkeys(("skills_learn", "skills_find", "skills_evaluate", "skills_plan"), "api.skills"),
    **dict.fromkeys(("skills_add", "skills_remove", "skills_list", "skills_export", "skills_rephrase"), "api.skills"),
    "load_library": "skills.library",
    "run_skill": "skills.execution",
    "ModelOptions": "conversation.options",
    "World": "simulation.world",
    **dict.fromkeys(("config_derive", "config_export"), "api.config"),
    "serve": "web.server",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pm_agents' has no attribute {name!r}")
    return getattr(import_module(f"pm_agents.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
