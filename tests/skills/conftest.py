from pathlib import Path

import pytest

from pm_agents.api.skills import skills_learn

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def samples():
    return DATA


@pytest.fixture(scope="session")
def office():
    """Sixteen office skills, from plans written for these tests."""
    return skills_learn(DATA / "office-plans.jsonl").library


@pytest.fixture(scope="session")
def learn():
    """The skill of some plans, each written as `"a b c"` or as a list."""

    def skill(*plans, **options):
        record = {"skill": "s", "plans": [plan.split() if isinstance(plan, str) else plan for plan in plans]}
        return skills_learn([record], **options).library["s"]

    return skill
