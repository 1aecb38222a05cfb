"""Needs openai-agents 0.30.0, openinference-instrumentation-openai-agents 2.6.0 and opentelemetry-sdk 1.46.2."""

import json

from agents import Agent, OpenAIChatCompletionsModel, Runner, TracingProcessor, function_tool, set_trace_processors
from openai import AsyncOpenAI
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from stub import TASK, Stub, calculate, console_form, save, tracing

items = []


class Keep(TracingProcessor):
    def on_trace_end(self, item):
        items.append(json.dumps(item.export()))

    on_span_end = on_trace_end
    on_trace_start = on_span_start = shutdown = force_flush = lambda *args: None


set_trace_processors([Keep()])  # Replaces the upload to OpenAI.
provider, exporter = tracing()
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider, exclusive_processor=False)


def agent(stub, name, **fields):
    model = OpenAIChatCompletionsModel("stub", AsyncOpenAI(base_url=stub.url))
    return Agent(name=name, instructions=f"You are {name}.", model=model, **fields)


def record(name, stub, first, speakers):
    Runner.run_sync(first, TASK)
    save(f"agents-sdk-{name}.jsonl", "\n".join(items), speakers, stub.billed)
    save(f"openinference-{name}.jsonl", console_form(exporter.get_finished_spans()), speakers, stub.billed)
    items.clear()
    exporter.clear()


stub = Stub(
    planner=[["transfer_to_solver"]],
    solver=[["calculate"], ["transfer_to_critic"], "42."],
    critic=[["transfer_to_solver"]],
)
solver = agent(stub, "solver", tools=[function_tool(calculate)])
solver.handoffs = [agent(stub, "critic", handoffs=[solver])]
record("handoffs", stub, agent(stub, "planner", handoffs=[solver]), "planner solver critic solver")

stub = Stub(boss=[["planner"], ["solver", "critic"], "42."], planner=["Multiply."], solver=["42."], critic=["Fine."])
tools = [agent(stub, name).as_tool(name, "Ask.") for name in ("planner", "solver", "critic")]
record("delegation", stub, agent(stub, "boss", tools=tools), "boss planner boss critic+solver boss")
