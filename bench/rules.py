"""Takes each of the ten rules of calls out of a copy of the code, which one story must then show.

Exit status: 0 if every story passes on the code as it is, and fails as it should without its rule.
"""

import argparse
import json
import subprocess
import sys

from bench.campaign.mutations import RULES, run_without

# The seed of each rule's story, and what the checker must find in it.
STORIES = {
    "row_first": (9, "1 repeated"),
    "open_until_known": (17, "2 paid_but_not_done"),
    "no_move_while_open": (4, "6 forgotten"),
    "gates_on_every_try": (44, "4 gate_skipped"),
    "account_for_turns": (9, "5 repeated"),
    "effects_stand": (3, "6 passed_over"),
    "keys_outlast_runs": (8, "7 repeated"),
    "ledger_outlives_redis": (9, "1 repeated"),
    "approved_is_run": (9, "9 not_as_approved"),
    "limits_hold": (8, "10 limit_passed"),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.rules", description=__doc__)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--search", action="store_true", help="find the first seed that shows each")
    options, missed = parser.parse_args(), 0
    for rule in options.rules:
        seed, finding = STORIES[rule]
        seeds = ["--seeds", 1000, "--until", finding] if options.search else ["--only", seed]
        ended = run_without(rule, "bench.stories", [*seeds, "--show", 0], stdout=subprocess.PIPE)
        failed = json.loads(ended.stdout)["failed"]
        missed += finding not in failed
        print(f"{rule}: {'caught' if finding in failed else 'MISSED'} {failed}", flush=True)
    seeds = sorted({str(STORIES[rule][0]) for rule in options.rules})
    whole = subprocess.run([sys.executable, "-m", "bench.stories", "--only", *seeds])
    return 1 if missed or whole.returncode else 0


if __name__ == "__main__":
    sys.exit(main())
