"""Brings a partition in Redis from the format of an earlier release to this one's."""

from phaseboard.blackboard.link import Link

REDIS_FORMAT = 2


async def upgrade(link: Link) -> None:
    """Safe in many processes at once, and after an interruption."""
    if await link.send(("HGET", link.meta_key, "format")) != "1":
        return
    cursor = ""
    while cursor != "0":
        scan = ("SCAN", cursor or 0, "MATCH", f"{link.prefix}case:*", "COUNT", 1000)
        cursor, keys = await link.send(scan)
        await link.run("upgrade", {"keys": keys, "format": REDIS_FORMAT if cursor == "0" else None})
