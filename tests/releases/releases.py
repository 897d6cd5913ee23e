"""Each release's commit, and the SQL format that it writes. A new release adds its line."""

RELEASES = {
    "411b75d": "0001",
}
