from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pm_agents.cli.calling import model_options, spent
from pm_agents.cli.common import AsJson, command_app, option_groups, print_json
from pm_agents.cli.reading import read_options
from pm_agents.conversation.options import ModelOptions
from pm_agents.eventlog.options import ReadOptions

if TYPE_CHECKING:
    from pm_agents.skills.results import Learned

app = command_app()

LibraryPath = Annotated[Path, typer.Argument(metavar="LIBRARY", help="A skill library.")]
Names = Annotated[list[str] | None, typer.Argument(metavar="[SKILL]...", help="All, if none is named.")]
Draft = Annotated[str | None, typer.Option("--plan", metavar="STEPS", help="A draft plan, as in 'search, summarise'.")]
Tools = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Tools by name and description (the library's steps).")
]
Shortlist = Annotated[int, typer.Option("-k", metavar="N", help="Skills that the first stage of two-stage keeps.")]
Threshold = Annotated[float | None, typer.Option(metavar="0..1", help="Accept from this similarity (set per query).")]
Embeddings = Annotated[
    str | None, typer.Option(metavar="MODEL", help="Embed the texts: local, local:NAME, or a model of the server.")
]
Key = Annotated[str | None, typer.Option(metavar="COLUMN", help="What groups a log's cases (category).")]
MinScore = Annotated[
    float | None, typer.Option(metavar="SCORE", help="The least final score to learn from (each skill's median).")
]
Target = Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="A folder, or a file for one skill.")]


@app.callback(no_args_is_help=True)
def skills() -> None:
    """Learn process models from plans, find the one that fits a request, and use it.

    Try:  pm-agents skills learn logs/simulated-sample.csv -o skills.json
    """


@app.command()
@option_groups(reading=read_options, calling=model_options)
def learn(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="Plans as JSON Lines or CSV, ProcessTBench, or a log.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="LIBRARY", help="Made, or added to.")],
    key: Key = None,
    min_score: MinScore = None,
    noise: Annotated[float, typer.Option(metavar="0..1", help="How rare a behaviour may be left out.")] = 0.0,
    data_flow: Annotated[bool, typer.Option(help="Order steps by the results that their arguments name.")] = True,
    replace: Annotated[bool, typer.Option("--replace", help="Forget what the library knew of these skills.")] = False,
    embeddings: Embeddings = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
    calling: ModelOptions,
) -> None:
    """Discover one process model for each task.

    Try:  pm-agents skills learn plans.jsonl -o skills.json
    """
    from pm_agents.api.skills import skills_learn

    result = skills_learn(
        source,
        output=output,
        key=key,
        min_score=min_score,
        noise=noise,
        data_flow=data_flow,
        replace=replace,
        embeddings=embeddings,
        reading=reading,
        calling=calling,
    )
    _report_change(result, f"Plans read: {result.plans:,}. Skills learned", as_json)


@app.command()
@option_groups(calling=model_options)
def add(
    library: LibraryPath,
    name: Annotated[str, typer.Argument(metavar="SKILL", help="A new skill, or one to correct.")],
    dag: Annotated[str | None, typer.Option(metavar="EDGES", help="As in 'a -> b -> d; a -> c -> d'.")] = None,
    tree: Annotated[str | None, typer.Option("--tree", help="As in '->(a, +(b, c), d)', or a PTML file.")] = None,
    text: Annotated[list[str] | None, typer.Option(metavar="REQUEST", help="A request that it serves.")] = None,
    as_json: AsJson = False,
    *,
    calling: ModelOptions,
) -> None:
    """Add or correct a skill by hand.

    Try:  pm-agents skills add skills.json trip --dag "search -> book -> confirm" --text "Book a trip"
    """
    from pm_agents.api.skills import skills_add

    _report_change(
        skills_add(library, name, dag=dag, tree=tree, texts=text or (), calling=calling), "Skills written", as_json
    )


@app.command()
def remove(
    library: LibraryPath, names: Annotated[list[str], typer.Argument(metavar="SKILL...")], as_json: AsJson = False
) -> None:
    """Take skills out of a library.

    Try:  pm-agents skills remove skills.json trip
    """
    from pm_agents.api.skills import skills_remove

    _report_change(skills_remove(library, *names), "Skills removed", as_json)


@app.command("list")
def list_(library: LibraryPath, names: Names = None, as_json: AsJson = False) -> None:
    """List the skills; of named ones, show the model, the parallel steps and the critical path.

    Try:  pm-agents skills list skills.json
    """
    from pm_agents.api.skills import skills_list
    from pm_agents.report.skill_terminal import print_listing, print_skill

    listing = skills_list(library, *names or ())
    if as_json:
        print_json(listing)
    elif names:
        for skill in listing.skills:
            print_skill(skill)
    else:
        print_listing(listing)


@app.command()
def export(
    library: LibraryPath,
    output: Target,
    names: Names = None,
    formats: Annotated[
        str, typer.Option("--format", metavar="LIST", help="For a folder; also svg, png, pdf and dot.")
    ] = "pnml,ptml,bpmn",
    as_json: AsJson = False,
) -> None:
    """Write skills as PNML, PTML and BPMN.

    Try:  pm-agents skills export skills.json -o models
    """
    from pm_agents.api.skills import skills_export

    result = skills_export(library, *names or (), output=output, formats=formats.replace(",", " ").split())
    if as_json:
        print_json(result)
    else:
        typer.echo(
            f"Wrote {output}" if result.files == (output,) else f"Files written to {output}: {len(result.files):,}"
        )


@app.command()
def draw(library: LibraryPath, output: Target, names: Names = None, as_json: AsJson = False) -> None:
    """Draw skills, with their critical paths, as SVG, PNG or PDF.

    Try:  pm-agents skills draw skills.json trip -o trip.png
    """
    export(library, output, names, "svg", as_json)


@app.command()
@option_groups(calling=model_options)
def find(
    library: LibraryPath,
    request: Annotated[str | None, typer.Argument(metavar="[REQUEST]", help="What is to be done, in words.")] = None,
    plan: Draft = None,
    queries: Annotated[
        Path | None, typer.Option(metavar="FILE", help="JSON Lines or CSV of id, text and plan.")
    ] = None,
    method: Annotated[Literal["fusion", "text", "conformance", "two-stage"], typer.Option()] = "fusion",
    k: Shortlist = 3,
    top: Annotated[int, typer.Option(metavar="N", help="Matches for each query.")] = 10,
    threshold: Threshold = None,
    embeddings: Annotated[bool, typer.Option(help="Use the library's embeddings, if it has any.")] = True,
    tools: Tools = None,
    as_json: AsJson = False,
    *,
    calling: ModelOptions,
) -> None:
    """Rank the skills for a request, a draft plan or both. With --model, missing plans are drafted.

    Try:  pm-agents skills find skills.json "Book me a flight" --plan "search, book"
    """
    from pm_agents.api.skills import skills_find

    result = skills_find(
        library,
        request,
        plan=plan,
        queries=queries,
        method=method,
        k=k,
        top=top,
        threshold=threshold,
        use_embeddings=embeddings,
        tools=tools,
        calling=calling,
    )
    if result.usage:
        typer.echo(f"Drafting: {spent(result.usage)}", err=True)
    if as_json:
        print_json(result)
    else:
        from pm_agents.report.skill_terminal import print_results

        print_results(result)


@app.command()
@option_groups(calling=model_options)
def plan(
    library: LibraryPath,
    request: Annotated[str, typer.Argument(metavar="REQUEST", help="What is to be done, in words.")],
    draft: Draft = None,
    tools: Tools = None,
    threshold: Threshold = None,
    as_json: AsJson = False,
    *,
    calling: ModelOptions,
) -> None:
    """Plan a request with the best skill as context, and check the plan. Exits with 1 if the check finds a problem.

    Try:  pm-agents skills plan skills.json "Book me a flight" --model sim
    """
    from pm_agents.api.skills import skills_plan
    from pm_agents.report.skill_terminal import print_plan

    result = skills_plan(library, request, plan=draft, tools=tools, threshold=threshold, calling=calling)
    (print_json if as_json else print_plan)(result)
    typer.echo(spent(result.usage), err=True)
    raise typer.Exit(1 if result.problems else 0)


@app.command()
@option_groups(calling=model_options)
def rephrase(
    library: LibraryPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The queries, as JSON Lines.")],
    names: Names = None,
    languages: Annotated[str, typer.Option(metavar="LIST")] = "English,Danish,French",
    count: Annotated[int, typer.Option(metavar="N", help="Versions in each language.")] = 2,
    drafts: Annotated[bool, typer.Option(help="Draft a plan for each version, at one call each.")] = True,
    tools: Tools = None,
    as_json: AsJson = False,
    *,
    calling: ModelOptions,
) -> None:
    """Have a model write test queries for `skills evaluate`, in several languages.

    Try:  pm-agents skills rephrase skills.json -o queries.jsonl --model sim
    """
    from pm_agents.api.skills import skills_rephrase

    named = [name.strip() for name in languages.split(",") if name.strip()]
    result = skills_rephrase(
        library, *names or (), languages=named, count=count, drafts=drafts, tools=tools, output=output, calling=calling
    )
    if as_json:
        print_json(result)
    else:
        typer.echo(f"Queries written to {output}: {len(result.queries):,} ({spent(result.usage)})")


@app.command()
@option_groups(reading=read_options, calling=model_options)
def evaluate(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A library, plans, a log, or ProcessTBench's folder.")
    ],
    queries: Annotated[Path | None, typer.Option(metavar="FILE", help="Queries that name their right skill.")] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Reference models: DAGs, trees, a library or PNML files.")
    ] = None,
    k: Shortlist = 3,
    key: Key = None,
    min_score: MinScore = None,
    embeddings: Embeddings = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="DIR", help="For tables and plot.")] = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
    calling: ModelOptions,
) -> None:
    """Measure how well the plans fit their models, and how well each method retrieves.

    Try:  pm-agents skills evaluate skills.json --queries queries.jsonl -o analyses/skills
    """
    from pm_agents.api.skills import skills_evaluate
    from pm_agents.report.skill_terminal import print_evaluation

    result = skills_evaluate(
        source,
        queries=queries,
        reference=reference,
        k=k,
        key=key,
        min_score=min_score,
        embeddings=embeddings,
        output=output,
        reading=reading,
        calling=calling,
    )
    (print_json if as_json else print_evaluation)(result)


def _report_change(result: "Learned", what: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        typer.echo(f"{what}: {len(result.learned):,}. Skills in {result.path}: {result.skills:,}.")
