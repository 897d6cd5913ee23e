"""Workflows of one phase, for trying one rule at a time."""

from pydantic import BaseModel

from phaseboard import App, Final, Phase, Workflow, tool


class Sum(BaseModel):
    amount: int
    memo: str = ""


def payer(**options):
    """A tool, and the list of the amounts that it has paid."""
    paid = []

    @tool(**options)
    def pay(args: Sum) -> Sum:
        paid.append(args.amount)
        return args

    return pay, paid


def small_app(*tools, act=None, state=None, version=1, **phase):
    """By default its agent passes the case's input to the first tool."""

    async def pass_on(case, toolset):
        return await toolset.call(tools[0], case.input)

    usual = {"result": Sum, "edges": ["ok"], "on_error": "bad", "undo": "undone", "attempts": 1}
    work = Phase("work", tools=tools, **usual | phase)
    ends = [Final(name, failed=name != "ok") for name in work.targets if name != "work"]
    options = {"state": state, "version": version, "signals": ["go"]}
    app = App(Workflow("small", input=Sum, phases=[work, *ends], **options))
    app.agent("work", name="worker")(act or pass_on)
    return app


def codes(case, kind="refusal"):
    return [event["code"] for event in case.events(kind)]
