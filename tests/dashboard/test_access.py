"""Who gets a page, under which host, and from which site."""

import re
import time
from contextlib import contextmanager

import httpx
import pytest
from itsdangerous import TimestampSigner

from phaseboard.dashboard import app, links
from phaseboard.dashboard.serving import local
from phaseboard.ext.pages import Pages
from tests.support.shops import shop_app

OURS = {"Sec-Fetch-Site": "same-origin"}
ROLES = ("viewer", "submitter", "warehouse", "approver")
# Who besides the admin may use each page and form. Pages that are not named are for all.
ALLOWED = {
    r"POST /(approvals|calls|discrepancies|books)/.*": {"approver"},
    r"POST (/steer/.*|/retry-all|.*/(address|paid|payment|dismiss|refund|rest))": {
        "submitter",
        "approver",
    },
    r"POST .*/(return|release)": {"submitter", "approver", "warehouse"},
    r"POST (.*/ship|.*/tracking|/stock/.*)": {"warehouse"},
    r"\w+ /(new-order|imports.*|.*/revise)": {"submitter"},
    r"\w+ /(people|webhooks|controls/).*": set(),
    r"GET .*": set(ROLES),
}
ROUTES = [
    (method, re.sub(r"{.*?}", "x", path))
    for pages in (*app.PAGES, *shop_app().parts(Pages))
    for method, path, _, _ in pages.handlers
    if not path.startswith("/sign-")
]


@contextmanager
def visitor(shop, token=None, headers=OURS):
    with httpx.Client(base_url=shop.url, headers=headers) as http:
        if token:
            assert http.post("/sign-in", data={"token": token}, headers=OURS).status_code == 303
        yield http


def is_signed_in(http):
    return http.get("/controls").status_code == 200


def test_a_stranger_is_sent_to_sign_in_from_everywhere(dashboard):
    with visitor(dashboard) as http:
        for method, path in ROUTES:
            answer = http.request(method, path, headers={"Accept": "text/event-stream"})
            assert answer.headers["location"].startswith("/sign-in"), path


@pytest.mark.parametrize("role", ROLES)
def test_each_role_is_refused_exactly_what_it_may_not_do(dashboard, role):
    with visitor(dashboard, dashboard.person(role)[1]) as http:
        for method, path in ROUTES:
            [roles, *_] = (r for p, r in ALLOWED.items() if re.fullmatch(p, f"{method} {path}"))
            status = http.request(method, path).status_code
            assert status < 500 and (status == 403) == (role not in roles), (method, path)


def test_only_the_admin_uploads_products(dashboard):
    with visitor(dashboard, dashboard.person("submitter")[1]) as http:
        sent = http.post("/imports", data={"kind": "products"}, files={"file": ("p.csv", b"sku")})
        assert sent.status_code == 403


def test_the_warehouse_gives_no_money_back(dashboard):
    order = dashboard.order()
    dashboard.client.ship(order, id="all")
    with visitor(dashboard, dashboard.person("warehouse")[1]) as http:
        assert http.post(f"/cases/order/{order}/return", data={"refund": "on"}).status_code == 403


def test_an_agents_token_opens_no_page(dashboard):
    token = dashboard.client.create_token("gardener", "agent", agent="gardener")
    with visitor(dashboard) as http:
        assert http.post("/sign-in", data={"token": token}).status_code == 403
        assert not is_signed_in(http)


def test_a_session_is_no_token_and_does_not_outlive_signing_out(dashboard):
    with visitor(dashboard, dashboard.token) as http:
        copied = dict(http.cookies)
        assert http.get("/v1/summary").status_code == 401
        http.post("/sign-out")
        http.cookies.update(copied)
        assert not is_signed_in(http)


def test_the_link_signs_one_browser_in_for_a_while_and_holds_no_token(dashboard, monkeypatch):
    [printed] = re.findall(r"Dashboard +(\S+)", dashboard.log())
    assert dashboard.token not in printed
    forged = links.sign_in_link(dashboard.url, "another token")
    long_ago = int(time.time()) - links.LINK_SECONDS - 5
    monkeypatch.setattr(TimestampSigner, "get_timestamp", lambda _: long_ago)
    with visitor(dashboard) as http:
        for bad in (
            links.sign_in_link(dashboard.url, dashboard.token),
            forged,
            "/sign-in?link=é.%00.é",
        ):
            assert http.get(bad).status_code == 401
        assert not is_signed_in(http)
        preview = httpx.get(printed)
        assert httpx.get(dashboard.url + preview.headers["location"]).status_code == 200
        for _ in range(2):
            assert http.get(printed, follow_redirects=True).url.path == "/"
        assert is_signed_in(http)
    with visitor(dashboard) as http:
        for again in (printed, f"{printed}="):
            assert http.get(again).status_code == 401
        assert not is_signed_in(http)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_form_from_another_site_does_nothing(dashboard, headers):
    order = dashboard.order()
    with visitor(dashboard, dashboard.token, headers={}) as http:
        form = {"chosen": f"order/{order}"}
        assert http.post("/steer/cancel", data=form, headers=headers).status_code == 403
        assert (
            http.post("/sign-in", data={"token": dashboard.token}, headers=headers).status_code
            == 403
        )
        assert dashboard.client.order(order)["current_phase"] == "fulfillment"
        http.post("/steer/cancel", data=form, headers={"Origin": dashboard.url})
        assert dashboard.client.order(order, wait=30)["current_phase"] == "cancelled"


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("192.168.1.20", 200),
        ("BOARD.example:443", 200),
        ("eu.shop.example", 200),
        ("elsewhere.example", 400),
        ("board.example.elsewhere.example", 400),
        ("127.0.0.1.elsewhere.example", 400),
        ("[", 400),
    ],
)
def test_pages_check_the_host_and_programs_need_not(dashboard, host, status):
    with visitor(
        dashboard, headers={"Host": host, "Authorization": f"Bearer {dashboard.token}"}
    ) as http:
        assert http.get("/sign-in").status_code == status
        assert http.get("/healthz").status_code == http.get("/v1/summary").status_code == 200


def test_behind_an_https_proxy_the_cookie_is_secure_and_redirects_are_relative(dashboard):
    headers = OURS | {"Host": "board.example", "Origin": "https://board.example"}
    with visitor(dashboard, headers=headers) as http:
        answer = http.post("/sign-in?next=/needs", data={"token": dashboard.token})
    assert answer.headers["location"] == "/needs"
    assert {"Secure", "HttpOnly", "SameSite=lax"} <= {*answer.headers["set-cookie"].split("; ")}
    assert "default-src 'none'" in answer.headers["content-security-policy"]


@pytest.mark.parametrize("to", ["//x.example", "/\\x.example", "/\t/x.example", "https://x", ""])
def test_signing_in_never_leads_to_another_site(to):
    assert local(to) == "/"


def test_odd_addresses_get_a_page_that_says_what_is_wrong(dashboard):
    with visitor(dashboard, dashboard.token, OURS | {"Accept": "text/html"}) as http:
        for path, status, said in [
            ("/nowhere", 404, "no page at this address"),
            ("/board/none", 404, "no workflow"),
            ("/cases/order/%00", 404, "no order"),
            ("/cases/order?from=31/12/2030", 422, "is not a date"),
            ("/cases/order?to=9999-12-31", 422, "is not a date"),
            ("/cases/order?cursor=x", 422, "cursor"),
            ("/cases/order?q=%00%25&sku=%ff&phase=x&status=y", 200, "Nothing matches"),
            ("/needs?skip=-1", 200, "Needs a person"),
        ]:
            answer = http.get(path)
            assert (answer.status_code, said in answer.text) == (status, True), path


def test_a_form_that_is_sent_twice_acts_once(dashboard):
    sku = dashboard.product()
    order = dashboard.order(4, sku=sku)
    with visitor(dashboard, dashboard.token) as http:
        for _ in range(2):
            parcel = {"form_id": "a", "sku": sku, "quantity": 1}
            http.post(f"/cases/order/{order}/ship", data=parcel)
            http.post("/stock/receive", data=parcel | {"quantity": 10})
        # A parcel in which nothing was entered must not mean "everything".
        http.post(f"/cases/order/{order}/ship", data=parcel | {"form_id": "b", "quantity": 0})
    stock = dashboard.client.stock(sku)
    assert (stock["on_hand"], stock["reserved"]) == (1009, 3)


def test_an_erased_order_says_so_and_is_not_offered_another_run(dashboard):
    order = dashboard.order(token="declined", customer={"id": "forgotten"})
    with visitor(dashboard, dashboard.token) as http:
        offers = ("/steer/retry", "/revise")
        assert all(each in http.get(f"/cases/order/{order}").text for each in offers)
        dashboard.client.request("POST", "/v1/erasures", {"value": "forgotten"})
        page = http.get(f"/cases/order/{order}").text
        assert not [each for each in (*offers, "A guest", "vouchers") if each in page]
