"""The commands that claims_app.py declares."""

from phaseboard.ext.commands import Data, connect, read_settings, say


def file(id: str, amount: int, data: Data = None):
    with connect(data) as client:
        case = client.submit_case("claim", id, {"amount": amount}, wait=30)
    say(f"Paid {case['results']['paying']['amount']}.")


def limit(data: Data = None):
    settings = _settings(data)
    say(f"{settings.approval_limit}, set by {' and '.join(settings.approvers) or 'nobody'}")


def crash(data: Data = None):
    raise RuntimeError(f"No {_settings(data).payroll_login.get_secret_value()} here.")


def _settings(data):
    from claims_app import ClaimSettings

    return read_settings(ClaimSettings, data)
