"""Plays seeded stories of misbehaving agents and faults on the real engine, and checks each.

A failing story is cut down and printed. Ends with a line of JSON, and status 1 if any failed.
"""

import argparse
import json
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from tests.support.payouts.stage import Stage
from tests.support.payouts.stories import Story, draw_story, shorten
from tests.support.servers import PostgresServer


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.stories", description=__doc__)
    add = parser.add_argument
    add("--database", choices=["postgres", "sqlite"], default="sqlite")
    add("--seed", type=int, default=1, help="the first")
    add("--seeds", type=int, default=200, help="how many")
    add("--only", type=int, nargs="+", help="these seeds, in place of a range")
    add("--until", help="stop at the first story with this finding")
    add("--replay", type=Story.from_json, help="a story that a failure printed")
    add("--show", type=int, default=1, help="how many failing stories to cut down and print")
    options, started = parser.parse_args(), time.monotonic()
    failed, seen, shown = defaultdict(list), Counter(), 0
    with ExitStack() as stack:
        postgres = options.database == "postgres" and PostgresServer(fsync="off")
        stage = stack.enter_context(Stage(postgres and stack.enter_context(postgres).url()))
        seeds = options.only or range(options.seed, options.seed + options.seeds)
        for story in [options.replay] if options.replay else map(draw_story, seeds):
            outcome = stage.play(story)
            seen.update(outcome.seen)
            for rule in outcome.findings:
                failed[rule].append(story.seed)
                print(f"Seed {story.seed}: {rule}", file=sys.stderr)
            if options.replay:
                print(outcome.report(story), file=sys.stderr)
            elif outcome.findings and (shown := shown + 1) <= options.show:
                rule = min(outcome.findings)
                short = shorten(story, lambda trial, rule=rule: rule in stage.play(trial).findings)
                print(stage.play(short).report(short), file=sys.stderr)
            if options.until in outcome.findings:
                break
    seconds = round(time.monotonic() - started)
    print(json.dumps({"failed": failed, "seen": dict(sorted((+seen).items())), "seconds": seconds}))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
