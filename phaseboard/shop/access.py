"""Who may do what in the shop, beyond the engine's own permissions."""

from phaseboard.ext.cases import Permission

HANDLE_GOODS = Permission("warehouse")
STAFF = Permission("submitter", "approver", "warehouse")
