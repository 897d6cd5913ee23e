"""Copies of phaseboard that each lack one safeguard, to show that the checks can fail."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.paths import ROOT

PACKAGE = ROOT / "phaseboard"
# The file, a pattern that it holds once, and what replaces it. The campaign catches these.
SAFEGUARDS = {
    # A commit is taken from anyone who once had the case.
    "fencing": [
        (
            "blackboard/lua/commit.lua",
            r'if not case or case.status ~= "working" .*?\n.*? then',
            "if not case then",
        )
    ],
    # A try at a charge does not look for the payment of an earlier try.
    "idempotency_key": [
        (
            "shop/payment/cards.py",
            r"(row, fresh = await ledger.change\(case, lambda row: )row",
            r"\1replace(row, provider_id=None)",
        )
    ],
    # An undo leaves nothing to stop a stalled worker.
    "undo_mark": [
        ("shop/payment/ledger.py", "reversed=True", "reversed=False"),
        ("shop/inventory/ledger.py", "released=True", "released=False"),
    ],
}
# The ten rules of calls, which bench/rules.py catches.
RULES = {
    # A call runs with no row in the ledger.
    "row_first": [
        (
            "tools/tries.py",
            r"await self._begin\(tool, key, record, begun\)",
            "journal.put(key, begun)",
        )
    ],
    # Any failure of a tool is taken to mean that nothing happened.
    "open_until_known": [("tools/tries.py", r"if refused or ", "if True or ")],
    # Nothing settles an open call, and its case moves on.
    "no_move_while_open": [
        ("tools/journal.py", r"(def open_calls\([^:]*:[^:]*:\n)", r"\1        return []\n"),
        ("tools/journal.py", r'words.add\("stoppable".*', "pass"),
    ],
    # Only a call's first try passes the gates.
    "gates_on_every_try": [("tools/settling.py", r"await gates.check_facts\(.*", "pass")],
    # An agent owes nothing for a turn that was broken off.
    "account_for_turns": [("tools/accounting.py", r"if self.handed:", "if True:")],
    # A done call does not keep its case from a final phase.
    "effects_stand": [("tools/journal.py", r'words.add\("stands"\)', "pass")],
    # A new run inherits no calls.
    "keys_outlast_runs": [("engine/interventions.py", r"inheritance.inherit\(.*", "pass")],
    # A case that Redis lost adopts only the calls of the phase that it is back in.
    "ledger_outlives_redis": [
        ("tools/adoption.py", r"startswith\(this_run\)", "startswith(journal.prefix)")
    ],
    # An approver's edit is not what runs.
    "approved_is_run": [("tools/judging.py", r'if said\["arguments"\] else', "if False else")],
    # A call begins although its limit says no.
    "limits_hold": [("tools/ledger.py", r"answers\[n\] = reason", "pass")],
}
MUTATIONS = SAFEGUARDS | RULES


def mutated(name):
    """The text of each file that the mutation changes."""
    texts = {}
    for file, pattern, replacement in MUTATIONS[name]:
        text = texts.get(file) or (PACKAGE / file).read_text(encoding="utf-8")
        texts[file], found = re.subn(pattern, replacement, text)
        if found != 1:
            raise LookupError(f"{file} has {found} places, not one, that match {pattern}")
    return texts


def run_without(name, module, arguments, **options):
    """Run `python -m module` on a copy of phaseboard with that mutation."""
    with TemporaryDirectory(prefix="phaseboard-mutation-") as folder:
        copy = shutil.copytree(PACKAGE, Path(folder, "phaseboard"))
        for file, text in mutated(name).items():
            (copy / file).write_text(text, encoding="utf-8")
        path = os.pathsep.join(filter(None, [folder, str(ROOT), os.environ.get("PYTHONPATH")]))
        # Without -P the working folder would come first, and its phaseboard hide the copy.
        command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, **options)
