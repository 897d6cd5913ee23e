"""Every route against every role. A new route fails here until it is listed under its roles."""

import re
from typing import get_args

import pytest
from fastapi.routing import iter_route_contexts

from phaseboard.api.access import TOKEN_PATHS
from phaseboard.engine.access import Role
from tests.support.api_server import ADMIN_TOKEN

ROLES = set(get_args(Role))
ROUTES = {
    # Signed webhooks check a signature instead. With no secret set, they take nothing.
    "anyone": """
        GET /healthz   GET /static/{}   GET /sign-in   POST /sign-in   POST /sign-out
        POST /webhooks/stripe   POST /webhooks/shopify/{}   POST /webhooks/woocommerce/{}""",
    "viewer submitter warehouse approver admin agent": "GET /openapi.json",
    "viewer submitter warehouse approver admin": """
        GET /v1/orders   GET /v1/orders/{}   GET /v1/orders/{}/events   GET /v1/orders/{}/detail
        POST /v1/orders/lookup   GET /v1/summary   GET /v1/picks   GET /v1/holds
        GET /v1/products   GET /v1/products/{}   POST /v1/products/lookup   GET /v1/stock/{}
        GET /v1/exports/{}   GET /v1/drafts/{}   GET /v1/questions/{}   GET /v1/approvals
        GET /v1/workflows/{}/cases   GET /v1/workflows/{}/cases/{}   GET /v1/workflows/{}/summary
        GET /v1/workflows/{}/cases/{}/events   GET /v1/jobs   GET /v1/controls   GET /metrics
        GET /   GET /board/{}   GET /search   GET /cases/{}   GET /cases/{}/{}   GET /needs
        GET /controls   GET /shipping   GET /stock   GET /export   GET /v1/discrepancies
        GET /v1/months   GET /books   GET /v1/receivables   GET /v1/receivables/summary
        GET /invoices""",
    "submitter admin": """
        POST /v1/orders   POST /v1/orders/batch   POST /v1/orders/reports
        POST /v1/orders/{}/revisions   POST /v1/drafts   POST /v1/questions
        POST /v1/workflows/{}/cases   POST /v1/workflows/{}/cases/batch
        POST /v1/orders/{}/revisions/preview   POST /cases/order/{}/revise
        POST /v1/imports   GET /v1/imports   GET /v1/imports/{}   POST /v1/imports/{}/confirm
        GET /v1/imports/{}/rejected
        GET /new-order   POST /new-order   GET /imports   POST /imports   GET /imports/{}
        POST /imports/{}/confirm   GET /imports/{}/rejected""",
    "submitter approver admin": """
        POST /v1/orders/{}/cancel   POST /v1/orders/{}/retry   POST /v1/orders/retry
        PUT /v1/orders/{}/address   POST /v1/orders/{}/paid   POST /v1/orders/{}/refunds
        POST /v1/orders/{}/cancel-rest   POST /v1/orders/{}/dismiss   POST /v1/orders/{}/payments
        POST /cases/order/{}/dismiss   POST /cases/order/{}/payment
        POST /v1/workflows/{}/cases/{}/cancel   POST /v1/workflows/{}/cases/{}/retry
        POST /v1/workflows/{}/cases/{}/signals
        POST /steer/{}   POST /cases/order/{}/address   POST /cases/order/{}/paid
        POST /cases/order/{}/refund   POST /cases/order/{}/rest   POST /retry-all""",
    "submitter approver warehouse admin": """
        POST /v1/orders/{}/release   POST /v1/orders/{}/returns   POST /v1/holds/release
        POST /cases/order/{}/release   POST /cases/order/{}/return   POST /holds/release""",
    "warehouse admin": """
        POST /v1/orders/{}/shipments   POST /v1/receipts   POST /v1/stock/{}/adjustments
        POST /v1/stock/{}/counts   POST /v1/shipments/batch   POST /v1/orders/{}/tracking
        POST /cases/order/{}/tracking
        POST /cases/order/{}/ship   POST /stock/receive   POST /stock/count""",
    "approver admin": """
        POST /v1/approvals/{}   POST /approvals/{}   POST /v1/discrepancies/{}/dismiss
        POST /v1/orders/{}/resolve   POST /v1/orders/{}/end   POST /v1/months/{}/close
        POST /books/close
        POST /v1/workflows/{}/cases/{}/resolve   POST /v1/workflows/{}/cases/{}/end
        POST /calls/resolve   POST /calls/retry   POST /calls/end   POST /discrepancies/dismiss""",
    "admin": """
        PUT /v1/products/{}   POST /v1/products/batch   PUT /v1/customers/{}   POST /v1/erasures
        GET /v1/reconciliation   POST /v1/tokens   GET /v1/tokens   DELETE /v1/tokens/{}
        POST /v1/webhooks   GET /v1/webhooks   DELETE /v1/webhooks/{}   GET /v1/deliveries
        POST /v1/deliveries/{}/resend   PUT /v1/controls/{}/{}   DELETE /v1/controls/{}/{}
        POST /controls/phase   POST /controls/tool   GET /people   POST /people
        POST /people/revoke   GET /webhooks   POST /webhooks   POST /webhooks/remove
        POST /webhooks/resend""",
    "agent": """
        POST /mcp   POST /v1/agent/claim   POST /v1/agent/call   POST /v1/agent/renew
        POST /v1/agent/result   POST /v1/agent/fail   POST /v1/agent/wait""",
}
STATED = {
    route: set(roles.split())
    for roles, routes in ROUTES.items()
    for route in re.findall(r"([A-Z]+) (\S+)", routes)
}


@pytest.fixture(scope="module")
def web(open_site):
    """The module's client from `open_site`, with the default settings."""
    with open_site() as web:
        yield web


def test_every_route_has_its_roles_stated_here(web):
    served = {
        (method, re.sub(r"{.*?}", "{}", route.path_format))
        for route in iter_route_contexts(web.app.routes)
        for method in route.methods - {"HEAD"}
    }
    assert served == STATED.keys()


@pytest.mark.parametrize("role", [*sorted(ROLES), "stranger"])
def test_a_role_gets_through_where_it_is_stated_and_nowhere_else(web, role):
    web.cookies.clear()
    bearer = {}
    if role in ROLES:
        new = {
            "name": f"some-{role}",
            "role": role,
            "agent": "payment" if role == "agent" else None,
        }
        made = web.post("/v1/tokens", json=new, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
        bearer = {"Authorization": f"Bearer {made.json()['token']}"}
        web.post("/sign-in", data=made.json())

    admitted = set()
    for (method, path), roles in STATED.items():
        if roles != {"anyone"}:
            headers = bearer if path.startswith(TOKEN_PATHS) else {}
            answer = web.request(method, path.replace("{}", "x"), headers=headers)
            sent_away = answer.headers.get("location", "").startswith("/sign-in")
            assert answer.status_code != 500
            if not sent_away and answer.status_code not in (401, 403):
                admitted.add((method, path))
    assert admitted == {route for route, roles in STATED.items() if role in roles}


def test_an_unsigned_webhook_is_not_taken(web):
    for method, path in STATED:
        if path.startswith("/webhooks/") and STATED[method, path] == {"anyone"}:
            assert web.post(path.replace("{}", "x"), json={"id": 1}).status_code in (401, 403, 404)


@pytest.mark.parametrize(
    "path", ["/%761/tokens", "//v1/tokens", "/x/%2e%2e/v1/tokens", "/V1/tokens"]
)
def test_no_other_spelling_of_a_path_slips_past_the_door(web, path):
    assert web.get(f"http://localhost{path}").status_code in (401, 404)
