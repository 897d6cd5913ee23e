from contextlib import contextmanager

import pytest
from starlette.testclient import TestClient

from phaseboard.api.app import create_api
from phaseboard.api.settings import ApiSettings
from phaseboard.dashboard.app import mount
from phaseboard.testing import TestBoard
from tests.support.api_server import ADMIN_TOKEN
from tests.support.shops import shop_app, stock_up


@pytest.fixture(scope="module")
def api_board():
    """The module's TestBoard of the shop, with 1,000 mugs."""
    with TestBoard(shop_app(shopify_secrets="shop=" + "s" * 16)) as board:
        stock_up(board, 1000)
        yield board


@pytest.fixture(scope="module")
def open_site(api_board):
    """`with open_site(**settings) as web:` is a tokenless client of a new API and its pages."""

    @contextmanager
    def site(**settings):
        api = create_api(
            api_board.app, api_board.config, ApiSettings(token=ADMIN_TOKEN, **settings)
        )
        mount(api)
        own = {"Sec-Fetch-Site": "same-origin"}
        with TestClient(api, "http://localhost", headers=own, follow_redirects=False) as web:
            yield web

    return site
