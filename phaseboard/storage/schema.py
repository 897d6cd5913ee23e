"""The SQL format's version: brings an older database up to date, and refuses a newer one."""

from pathlib import Path

import sqlalchemy as sa

from phaseboard.contracts.errors import Misconfigured

MIGRATIONS = Path(__file__).parent / "migrations"
# Files are named for their revision (v0001_…), so the usual start need not load Alembic.
REVISIONS = sorted(path.name[1:5] for path in (MIGRATIONS / "versions").glob("v*.py"))
_MIGRATION_LOCK = 0x70686173


def migrate(conn: sa.Connection) -> None:
    if conn.dialect.name == "postgresql":
        conn.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    stored = revision(conn)
    if stored == REVISIONS[-1]:
        return
    if stored is not None and stored not in REVISIONS:
        raise Misconfigured(
            "newer_data",
            f"The database has format {stored}, and this phaseboard knows only up to "
            f"{REVISIONS[-1]}. Upgrade phaseboard.",
        )
    upgrade(conn, "head")


def upgrade(conn: sa.Connection, to: str) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": conn})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, to)


def revision(conn: sa.Connection) -> str | None:
    if not sa.inspect(conn).has_table("alembic_version"):
        return None
    stored: str | None = conn.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return stored
