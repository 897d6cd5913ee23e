"""An App's own tables: the migrations that make them, and the record of how many have run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import sqlalchemy as sa

from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.parts import Part
from phaseboard.contracts.rules import describe
from phaseboard.storage import rows
from phaseboard.storage.database import is_passing
from phaseboard.storage.rows import Key, column, table

if TYPE_CHECKING:
    from alembic.operations import Operations

app_schemas = table(
    "app_schemas",
    column("name", Key, primary_key=True),
    column("version", sa.Integer),
    column("tables", sa.JSON),
    column("workflows", sa.JSON),
)


class StoredSchema(msgspec.Struct):
    """What the database knows of a schema, so that it needs no App for a backup or an erasure."""

    name: str
    version: int = 0  # how many of its migrations have run
    tables: list[str] = []
    workflows: list[str] = []  # all that its App has ever had, since their cases stay


@dataclass(frozen=True)
class Schema(Part):
    """An App's own SQL tables, as the migrations that make them. Backups hold these tables.

        def create_claims(op):
            op.create_table("claims", column("id", Key, primary_key=True), column("note", sa.Text))

        app.add(Schema("expenses", [create_claims]))

    Each function is handed Alembic's `Operations`. A process that starts runs those that the
    database has not had, all in one transaction. The database counts them, so once one has run,
    never change, move or remove it: add another at the end.
    """

    name: str
    migrations: Sequence[Callable[["Operations"], object]]

    def __post_init__(self) -> None:
        Declaration("A Schema").one(str, "text", name=self.name)
        Declaration("A Schema").many(Callable, "functions", migrations=self.migrations)
        object.__setattr__(self, "migrations", tuple(self.migrations))  # so that it can be hashed


def read(conn: sa.Connection) -> dict[str, StoredSchema]:
    if not sa.inspect(conn).has_table(app_schemas.name):  # format 0001
        return {}
    found = rows.select(conn, StoredSchema, sa.select(app_schemas).order_by(app_schemas.c.name))
    return {stored.name: stored for stored in found}


def by_name(schemas: Sequence[Schema]) -> dict[str, Schema]:
    named: dict[str, Schema] = {}
    for schema in schemas:
        if named.setdefault(schema.name, schema) is not schema:
            message = f"The App has two schemas named {schema.name!r}. Give each its own name."
            raise Misconfigured("invalid_app", message)
    return named


def require_known(schema: Schema, stored: StoredSchema, holder: str) -> None:
    if stored.version > len(schema.migrations):
        raise Misconfigured(
            "newer_data",
            f"{holder} has version {stored.version} of the schema {schema.name!r}, and this App "
            f"knows only up to {len(schema.migrations)}. Upgrade the App.",
        )


def apply(
    conn: sa.Connection, schema: Schema, stored: StoredSchema, workflows: Collection[str]
) -> None:
    """Run the migrations that `stored` lacks, and record them."""
    require_known(schema, stored, "The database")
    version, tables = len(schema.migrations), stored.tables
    if stored.version < version:
        others = set(sa.inspect(conn).get_table_names()) - set(tables)
        for number in range(stored.version, version):
            _run(conn, schema, number)
        tables = sorted(set(sa.inspect(conn).get_table_names()) - others)
        _require_sound_references(conn, schema, tables)
    current = StoredSchema(schema.name, version, tables, sorted({*stored.workflows, *workflows}))
    if current != stored:
        rows.upsert(conn, app_schemas, [current])


def _run(conn: sa.Connection, schema: Schema, number: int) -> None:
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    migration = schema.migrations[number]
    try:
        migration(Operations(MigrationContext.configure(conn)))
    except Exception as error:
        name, cause = getattr(migration, "__name__", "?"), describe(error)
        if isinstance(error, sa.exc.DBAPIError):
            if is_passing(error):
                raise
            cause = str(error.orig).partition("\n")[0]
        shared = " All Apps share one database with phaseboard, so choose another name."
        raise Misconfigured(
            "migration_failed",
            f"Migration {number + 1} ({name}) of the schema {schema.name!r} failed, and nothing "
            f"was changed: {cause}.{shared if 'already exists' in cause else ''}",
        ) from error


def _require_sound_references(conn: sa.Connection, schema: Schema, tables: list[str]) -> None:
    """SQLite does not check foreign keys during `Database.alter`."""
    broken = sa.text("SELECT parent FROM pragma_foreign_key_check(:name) LIMIT 1")
    for name in tables if conn.dialect.name == "sqlite" else ():
        if parent := conn.scalar(broken, {"name": name}):
            raise Misconfigured(
                "migration_failed",
                f"The migrations of the schema {schema.name!r} would leave rows of {name} that "
                f"refer to no row of {parent}. Nothing was changed.",
            )
