"""How commands print a case and its history."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from phaseboard.cli.output import say, say_table

if TYPE_CHECKING:
    from phaseboard.client.answers import Json, Progress


def case_facts(case: "Progress") -> dict[str, str]:
    """Where a case stands, as text under the headings "Phase", "Status" and "Reason".

    say_table(None, case_facts(client.case("claim", "7")).items())
    """
    status, reason = case["status"], case["reason"]
    return {
        "Phase": case["current_phase"],
        "Status": f"waiting on {case['waiting_on']}" if status == "waiting" else status,
        "Reason": f"{reason['code']}: {reason['message']}" if reason else "",
    }


def say_case(case: "Progress") -> None:
    """Print where a case stands and its results, as `phaseboard show` does."""
    facts = {"Case": case["id"], **case_facts(case), "Tools": ", ".join(case["approved_tools"])}
    say_table(None, ((name, value) for name, value in facts.items() if value))
    if case["results"]:
        say()
        say_table(["PHASE", "RESULT"], case["results"].items())
    say_calls(case)


def say_calls(case: "Progress") -> None:
    """Print each call of a parked case, with the key that `phaseboard resolve` takes."""
    for call in case.get("calls", ()):
        say()
        facts = {name.title(): value for name, value in call.items() if value}
        say_table(None, facts.items())


def say_history(events: Iterable["Json"]) -> None:
    """Print a blank line, and then a row for each of `client.events(id, workflow=...)`."""
    say()
    say_table(["AT", "ACTOR", "EVENT"], ([e["at"], e["actor"], _describe(e)] for e in events))


def _describe(event: "Json") -> str:
    if event["type"] == "transition":
        words = [f"{event['from']} -> {event['to']}"]
    else:
        named = ("type", "tool", "decision", "on")
        words = [str(event[key]) for key in named if event.get(key)]
    if event.get("happened") is not None:
        words.append("happened" if event["happened"] else "did not happen")
    if reason := event.get("reason") or event.get("message") or event.get("note"):
        words.append(f"({reason.get('message') if isinstance(reason, dict) else reason})")
    return " ".join(words)
