"""Needs autogen-agentchat 0.7.5, autogen-ext[openai] and opentelemetry-exporter-otlp-proto-common 1.46.2."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from opentelemetry import trace
from stub import TASK, Stub, calculate, console_form, protobuf_form, save, tracing

INFO = {
    "vision": False,
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "family": "unknown",
}
SPEAKERS = "planner solver critic solver"


def agents(stub):
    client = OpenAIChatCompletionClient(model="stub", base_url=stub.url, model_info=INFO)
    names = ("planner", "solver", "critic")
    return client, [AssistantAgent(n, client, system_message=f"You are {n}.", tools=[calculate]) for n in names]


def selector_team():
    stub = Stub(selector=SPEAKERS.split(), planner=["Multiply."], solver=[["calculate"], "42."], critic=["Sure?"])
    client, members = agents(stub)
    return stub, SelectorGroupChat(members, client, max_turns=4, emit_team_events=True)


async def main():
    provider, exporter = tracing()
    trace.set_tracer_provider(provider)

    stub, team = selector_team()
    save("autogen-result.json", (await team.run(task=TASK)).model_dump_json(), SPEAKERS, stub.billed)
    save("autogen-state.json", await team.save_state(), SPEAKERS, stub.billed)
    save("autogen-spans-unwrapped.jsonl", console_form(exporter.get_finished_spans()), SPEAKERS)

    exporter.clear()
    with provider.get_tracer("team").start_as_current_span("run"):
        await selector_team()[1].run(task=TASK)
    save("autogen-spans.json", protobuf_form(exporter.get_finished_spans()), SPEAKERS)


asyncio.run(main())
