"""Needs ag2[openai] 1.2.1 and opentelemetry-sdk 1.46.2."""

import asyncio

from ag2 import Agent
from ag2.config import OpenAIConfig
from ag2.middleware.builtin import TelemetryMiddleware
from stub import TASK, Stub, save, tracing


async def main():
    stub = Stub(planner=["Multiply."], solver=["42."])
    provider, exporter = tracing()
    with provider.get_tracer("team").start_as_current_span("run"):
        for name in stub.script:
            telemetry = TelemetryMiddleware(tracer_provider=provider, agent_name=name)
            config = OpenAIConfig(model="stub", base_url=stub.url)
            await Agent(name, f"You are {name}.", config=config, middleware=[telemetry]).ask(TASK)
    printed = "\n".join(span.to_json() for span in exporter.get_finished_spans())
    save("ag2-telemetry-console.json", printed, "planner solver", stub.billed)


asyncio.run(main())
