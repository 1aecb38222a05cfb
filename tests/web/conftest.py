from contextlib import ExitStack

import pytest

from pm_agents.conversation.options import ModelOptions
from pm_agents.web.server import serve
from tests.browser import browser, page  # noqa: F401


@pytest.fixture
def start(tmp_path):
    """Start a workbench on a free loopback port that lists `tmp_path / "logs"` and any other folders."""
    (tmp_path / "logs").mkdir()
    with ExitStack() as running:

        def start(*folders, **calling):
            options = ModelOptions(**{"model": "sim"} | calling)
            place = {"port": 0, "chats": tmp_path / "logs" / "chats"}
            return running.enter_context(serve(tmp_path / "logs", *folders, calling=options, **place))

        yield start
