"""Numbers of things, in words."""


def counted(number: int, noun: str) -> str:
    """`counted(1, "claim")` is "1 claim", and `counted(1200, "claim")` is "1,200 claims"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
