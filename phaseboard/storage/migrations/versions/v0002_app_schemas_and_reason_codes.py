"""Gives each case's reason code a column of its own."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("cases", sa.Column("reason_code", sa.Text(), nullable=True))
    shown = "coalesce(problem, reason)"
    as_json = shown if op.get_bind().dialect.name == "sqlite" else f"{shown}::json"
    code = "json_extract({}, '$.code')" if as_json == shown else "{} ->> 'code'"
    op.execute(f"UPDATE cases SET reason_code = {code.format(as_json)} WHERE {shown} IS NOT NULL")
