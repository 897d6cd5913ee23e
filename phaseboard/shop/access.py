"""Who may do what in the shop."""

from typing import Annotated

from phaseboard.api.access import allowed
from phaseboard.engine.access import ADMINISTER, MANAGE, READ, SUBMIT, Caller, Permission

HANDLE_GOODS = Permission("warehouse")
STAFF = Permission("submitter", "approver", "warehouse")

Reader = Annotated[Caller, allowed(READ)]
Submitter = Annotated[Caller, allowed(SUBMIT)]
Manager = Annotated[Caller, allowed(MANAGE)]
Warehouser = Annotated[Caller, allowed(HANDLE_GOODS)]
Admin = Annotated[Caller, allowed(ADMINISTER)]
Staff = Annotated[Caller, allowed(STAFF)]
