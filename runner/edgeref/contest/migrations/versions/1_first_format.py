"""The first format of the store."""

import secrets

from alembic import op

from edgeref.contest.tables import Row

revision = "1"
down_revision = None


def upgrade() -> None:
    Row.metadata.create_all(op.get_bind())
    state = {"id": 1, "revision": 0, "judging_paused": False, "uploads_paused": False}
    secret = {"contest_id": secrets.token_hex(8), "split_seed": secrets.token_hex(16)}
    op.bulk_insert(Row.metadata.tables["state"], [state | secret])
