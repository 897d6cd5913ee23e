"""The Upload page, given a catalog."""

import re
from datetime import UTC, datetime

import httpx

from tests.support.servers import eventually


def test_a_preview_shows_old_and_new_and_stock_is_set_only_when_ticked(dashboard):
    sku = dashboard.product()
    rows = f"sku,price,currency,on_hand\n{sku},13.00,USD,7\n<b>X,1,USD,2"
    same_site = {"Sec-Fetch-Site": "same-origin"}
    with httpx.Client(base_url=dashboard.url, headers=same_site, follow_redirects=True) as web:
        web.post("/sign-in", data={"token": dashboard.token})

        def finished(answer):
            return eventually(lambda: 'id="verdict"' in (page := web.get(answer.url)).text and page)

        def preview(**fields):
            file = {"file": ("products.csv", rows)}
            page = finished(web.post("/imports", data={"kind": "products"} | fields, files=file))
            assert "<b>X" not in page.text
            return page.url, " ".join(re.sub("<.*?>", " ", page.text).split())

        _, shown = preview(saved_at=datetime.now(UTC).isoformat())
        assert f"{sku} Undated count of 7 left alone 12.50 USD 13.00 USD 1,000 1,000" in shown
        assert "1 undated count left alone" in shown
        url, shown = preview(set_stock="on")
        assert f"{sku} 12.50 USD 13.00 USD 1,000 7" in shown
        assert dashboard.client.stock(sku)["on_hand"] == 1000
        finished(web.post(f"{url}/confirm"))
        assert dashboard.client.stock(sku)["on_hand"] == 7
