"""The system under attack: two `phaseboard up` on one Redis and one database, and a bank.

The second reaches both stores, and is reached by clients, through proxies.
"""

import asyncio
import os
import secrets
import shutil
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa

from bench.campaign import payout_app
from bench.campaign.proxy import Proxy
from bench.campaign.stores import Node, Redis, Volume
from phaseboard import App, Outage
from phaseboard.blackboard import tables, totals
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.records import INITIAL
from phaseboard.contracts.statuses import SETTLED
from phaseboard.engine.engine import Engine
from phaseboard.shop.app import order_app
from phaseboard.shop.settings import ShopSettings
from tests.support.paths import ROOT
from tests.support.payouts.bank import Bank
from tests.support.payouts.tools import transfers
from tests.support.servers import HOST, PostgresServer, free_port
from tests.support.system import System

BACKLOG_LIMIT = 3000
SHOP = {"payments": "sandbox", "shipping": "auto", "approval_limits": "USD=500"}
# Frequent checkpoints keep a recovery short.
POSTGRES = {"max_connections": 400, "shared_buffers": "256MB", "max_wal_size": "96MB"}


@dataclass
class Rig:
    volume: Volume
    redis: Redis
    postgres: PostgresServer | None
    engine: Engine  # the campaign's own, for looking on and for playing a stalled worker
    token: str
    bank: Bank
    hosts: list[System] = field(default_factory=list)
    proxies: dict[str, Proxy] = field(default_factory=dict)
    urls: list[str] = field(default_factory=list)
    spare_port: int = field(default_factory=free_port)

    async def under_way(self):
        """The cases that are ready or being worked. None, while Redis cannot say."""
        with suppress(Outage):
            counts = (await self.engine.board.census()).counts
            return sum(n for (*_, status), n in counts.items() if status not in SETTLED)
        return None

    async def unsettled(self):
        """What SQL shows to be moving still, once the archive has caught up."""

        def count(conn):
            found = {
                f"{row.phase} {row.status}": row.count
                for row in totals.read(conn)
                if row.status not in ("done", "parked")
            }
            cases = tables.cases.c
            unplaced = sa.select(sa.func.count()).where(cases.phase == INITIAL)
            found[INITIAL] = conn.scalar(unplaced)
            found["outbox"] = conn.scalar(sa.select(sa.func.count()).select_from(tables.outbox))
            return {name: number for name, number in found.items() if number}

        try:
            await self.engine.board.catch_up()
            return await self.engine.database.read(count)
        except Outage as outage:
            return {outage.code: 1}


@asynccontextmanager
async def assemble(folder: Path, database, cluster, lease_seconds):
    async with AsyncExitStack() as stack:
        volume = stack.enter_context(Volume(folder / "volume"))
        redis = stack.enter_context(Redis(volume.folder, cluster))
        postgres, database_url = None, f"sqlite:///{volume.folder / 'phaseboard.db'}"
        if database == "postgres":
            postgres = stack.enter_context(PostgresServer(**POSTGRES))
            _move_onto(volume, postgres)
            database_url = postgres.url()

        key, token = secrets.token_hex(16), secrets.token_hex(16)
        board = {"redis_url": redis.url, "database_url": database_url}
        board |= {"partitions": 6 if cluster else 2, "lease_seconds": lease_seconds}
        app = App.merge(order_app(ShopSettings(**SHOP)), payout_app.app)
        engine = await stack.enter_async_context(
            Engine(app, Config(audit_key=key.encode(), **board))
        )
        await engine.database.write(transfers.create)
        bank, bank_socket = Bank(payout_app.DESIGN.timeout), str(folder / "bank")
        await stack.enter_async_context(payout_app.serving(bank, bank_socket))
        rig = Rig(volume, redis, postgres, engine, token, bank)

        async def proxy(name, port, marker):
            rig.proxies[name] = await stack.enter_async_context(Proxy(port, marker))
            return f"{HOST}:{rig.proxies[name].port}"

        detour = {}
        if not cluster:  # its nodes would redirect round a proxy
            detour["redis_url"] = f"redis://{await proxy('redis', redis.nodes[0].port, b'EVAL')}"
        if postgres:
            address = await proxy("sql", postgres.port, b"COMMIT")
            detour["database_url"] = database_url.replace(f"{HOST}:{postgres.port}", address)
        settings = SHOP | board | {"audit_key": key, "token": token, "backlog_limit": BACKLOG_LIMIT}
        settings["webhook_networks"] = HOST
        if cluster:  # on which RQ cannot work
            settings["jobs_redis_url"] = stack.enter_context(Node(folder / "jobs")).address
        # The App's folder comes last, or it would hide a copy that lacks a safeguard.
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        settings["env"] = {payout_app.BANK_SOCKET: bank_socket, "PYTHONPATH": path}
        settings["app"] = f"{payout_app.__name__}:app"
        for name, own in (("first", {}), ("second", detour)):
            rig.hosts.append(stack.enter_context(System(folder / name, **settings | own)))
        await asyncio.gather(*(asyncio.to_thread(host.up) for host in rig.hosts))
        front = await proxy("http", int(rig.hosts[1].url.rpartition(":")[2]), b"POST ")
        rig.urls += [rig.hosts[0].url, f"http://{front}"]
        yield rig


def _move_onto(volume, postgres):
    postgres.stop()
    old, new = postgres.folder / "data", volume.folder / "postgres"
    shutil.copytree(old, new)
    for path in (new, *new.rglob("*")):
        shutil.chown(path, old.stat().st_uid, old.stat().st_gid)
    shutil.rmtree(old)
    old.symlink_to(new)
    volume.folder.parent.chmod(0o711)  # PostgreSQL may run as another user
    postgres.start()
