"""The same work in AutoGen's SelectorGroupChat: `running_rival.py URL CONFIG QUESTIONS REPEATS`."""

import asyncio
import json
import sys
from pathlib import Path

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

TURNS, CONCURRENCY = 4, 32


async def main(url: str, config: str, questions: str, repeats: str) -> None:
    roles = json.loads(Path(config).read_text())["agents"]
    tasks = [json.loads(line)["question"] for line in Path(questions).read_text().splitlines()] * int(repeats)
    info = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"), False)
    client = OpenAIChatCompletionClient(model="m", base_url=url, api_key="-", model_info=info | {"family": "unknown"})
    slots = asyncio.Semaphore(CONCURRENCY)

    async def answer(task: str) -> None:
        async with slots:
            agents = [
                AssistantAgent(
                    role["name"], client, description=role["description"], system_message=role["description"]
                )
                for role in roles
            ]
            await SelectorGroupChat(agents, client, max_turns=TURNS, allow_repeated_speaker=True).run(task=task)

    await asyncio.gather(*map(answer, tasks))
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
