"""Copies of phaseboard that each lack one safeguard, to show that the campaign can fail."""

import re
import shutil
from pathlib import Path

import phaseboard

# The file, a pattern that it holds once, and what replaces it.
MUTATIONS = {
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
            "shop/payment/tools.py",
            r"(row, fresh = await ledger.change\(case, lambda row: )row",
            r"\1replace(row, provider_id=None)",
        )
    ],
    # An undo leaves nothing to stop a stalled worker.
    "undo_mark": [
        ("shop/payment/tools.py", "reversed=True", "reversed=False"),
        ("shop/inventory/ledger.py", "released=True", "released=False"),
    ],
}


def mutate(name, folder: Path):
    """Write the copy into `folder`, which then belongs first on PYTHONPATH."""
    copy = shutil.copytree(Path(phaseboard.__file__).parent, folder / "phaseboard")
    for file, pattern, replacement in MUTATIONS[name]:
        text, found = re.subn(pattern, replacement, (copy / file).read_text(encoding="utf-8"))
        if found != 1:
            raise SystemExit(f"{file} has {found} places, not one, that match {pattern}")
        (copy / file).write_text(text, encoding="utf-8")
