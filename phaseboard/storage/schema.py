"""The SQL format's version: brings an older database up to date, and refuses a newer one."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import sqlalchemy as sa

from phaseboard.contracts.errors import Misconfigured
from phaseboard.storage import app_schemas
from phaseboard.storage.app_schemas import Schema, StoredSchema

MIGRATIONS = Path(__file__).parent / "migrations"
# Files are named for their revision (v0001_…), so the usual start need not load Alembic.
REVISIONS = sorted(path.name[1:5] for path in (MIGRATIONS / "versions").glob("v*.py"))
_MIGRATION_LOCK = 0x70686173


def migrate(
    conn: sa.Connection,
    schemas: Sequence[Schema] = (),
    workflows: Mapping[str, Collection[str]] | None = None,
) -> None:
    """The engine's tables, then the Apps'. Run it through `Database.alter`.

    `workflows` has those of each schema's App, by the schema's name.
    """
    if conn.dialect.name == "postgresql":
        conn.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    found = revision(conn)
    if found is not None and found not in REVISIONS:
        raise Misconfigured(
            "newer_data",
            f"The database has format {found}, and this phaseboard knows only up to "
            f"{REVISIONS[-1]}. Upgrade phaseboard.",
        )
    if found != REVISIONS[-1]:
        upgrade(conn, REVISIONS[-1])
    stored = app_schemas.read(conn)
    for name, schema in app_schemas.by_name(schemas).items():
        before = stored.get(name, StoredSchema(name))
        app_schemas.apply(conn, schema, before, (workflows or {}).get(name, ()))


def upgrade(conn: sa.Connection, to: str) -> None:
    """Bring the engine's tables to a format. A new database starts from the baseline."""
    from alembic import command, config
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    from phaseboard.storage.migrations import baseline

    settings = config.Config(attributes={"connection": conn})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    if revision(conn) is None and to >= baseline.REVISION:
        baseline.create_tables(Operations(MigrationContext.configure(conn)))
        command.stamp(settings, baseline.REVISION)
    command.upgrade(settings, to)


def revision(conn: sa.Connection) -> str | None:
    if not sa.inspect(conn).has_table("alembic_version"):
        return None
    stored: str | None = conn.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return stored
