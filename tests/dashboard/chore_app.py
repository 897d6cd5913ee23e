"""A user's own workflow: one that parks until it is retried, and has a phase with no agent."""

from pydantic import BaseModel

from phaseboard import PARK, App, Edge, Final, Park, Phase, Workflow, tool


class Chore(BaseModel):
    what: str = ""
    owner: str = "nobody"


@tool(idempotent=True, observe=True)
async def sweep(chore: Chore) -> Chore:
    return chore


@sweep.require
def is_polite(chore: Chore):
    return "please" in chore.what or f"Nobody said please for {chore.what}"


@sweep.authority_gate
def is_small(chore: Chore):
    return "big" not in chore.what or f"Too much to decide alone: {chore.what}"


app = App(
    Workflow(
        "chore",
        input=Chore,
        labels=lambda chore: {"owner": [chore.owner]},
        phases=[
            Phase(
                "sweeping",
                tools=[sweep],
                result=Chore,
                edges=[Edge("outside", when=lambda done: done.what == "garden"), "tidy"],
                undo="dropped",
                on_error=PARK,
            ),
            Phase("outside", edges=["tidy"], undo="dropped", on_error=PARK),
            Final("tidy"),
            Final("dropped"),
        ],
    )
)
app.remote_agent("outside", name="gardener")
tried = set()


@app.agent("sweeping")
async def sweeper(case, tools):
    if "stuck" in case.input.what and case.id not in tried:
        tried.add(case.id)
        raise Park("no_broom", f"There is no broom for {case.input.what}")
    return await tools.call(sweep, case.input)
