from contextlib import ExitStack
from itertools import count

import pytest
from starlette.testclient import TestClient

from phaseboard.api.app import create_api
from phaseboard.api.settings import ApiSettings
from phaseboard.dashboard.app import mount
from tests.support.api_server import ADMIN_TOKEN
from tests.support.paths import ROOT
from tests.support.system import System


class Dashboard(System):
    """A real shop with a workflow of the user's own beside it."""

    def __init__(self, folder, **settings):
        usual = {"payments": "sandbox", "approval_limits": "USD=500"}
        super().__init__(folder, cwd=ROOT, app="tests.dashboard.chore_app:app", **usual | settings)
        self._numbers = count(1)

    def fresh(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def product(self, name="Mug", sku=None):
        sku = sku or self.fresh("SKU")
        given = {"sku": sku, "name": name, "price": "12.50", "currency": "USD", "on_hand": 1000}
        self.client.put_products([given])
        return sku

    def order(self, quantity=2, *, sku=None, token="ok", **more):
        """The id of an order that has come to rest. Over 40 units wait for approval."""
        lines = [{"sku": sku or self.product(), "quantity": quantity}]
        order = {"id": self.fresh("o"), "currency": "USD", "lines": lines}
        order["payment"] = {"method": "card", "token": token}
        return self.client.submit_order(order | more, wait=30)["id"]

    def chore(self, what, id=None, **more):
        given = {"what": what} | more
        wait = None if what == "garden" else 30
        return self.client.submit_case("chore", id or self.fresh("c"), given, wait=wait)["id"]

    def person(self, role):
        name = self.fresh(role)
        return name, self.client.create_token(name, role)


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    """The module's running Dashboard, which must log no traceback."""
    settings = {"allowed_hosts": "Board.example, *.shop.example", "webhook_networks": "127.0.0.1"}
    with Dashboard(tmp_path_factory.mktemp("shop"), **settings).up() as system:
        yield system
        assert "Traceback" not in system.log()


@pytest.fixture
def new_dashboard(tmp_path):
    """A Dashboard of this test's own, which is not started yet."""
    with Dashboard(tmp_path) as system:
        yield system


@pytest.fixture
def open_pages(open_board):
    """`open_pages(app, role)` gives a TestBoard, and a client of its pages that has signed in."""

    def open_for(app, role="admin", **options):
        board, token = open_board(app, **options), ADMIN_TOKEN
        api = create_api(board.app, board.config, ApiSettings(token=token))
        mount(api)
        web = TestClient(api, "http://localhost", headers={"Sec-Fetch-Site": "same-origin"})
        clients.enter_context(web)
        if role != "admin":
            admin, new = {"Authorization": f"Bearer {token}"}, {"name": "ann", "role": role}
            token = web.post("/v1/tokens", json=new, headers=admin).json()["token"]
        web.post("/sign-in", data={"token": token}).raise_for_status()
        return board, web

    with ExitStack() as clients:
        yield open_for
