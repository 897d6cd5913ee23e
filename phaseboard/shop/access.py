"""Who may do what in the shop, beyond the engine's own permissions."""

from typing import Annotated

from phaseboard.ext.api import allowed
from phaseboard.ext.cases import ADMINISTER, READ, SUBMIT, Caller, Permission

HANDLE_GOODS = Permission("warehouse")
STAFF = Permission("submitter", "approver", "warehouse")

Reader = Annotated[Caller, allowed(READ)]
Submitter = Annotated[Caller, allowed(SUBMIT)]
Admin = Annotated[Caller, allowed(ADMINISTER)]
