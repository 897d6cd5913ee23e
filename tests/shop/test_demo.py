import re

from phaseboard.shop.app import order_app
from phaseboard.shop.demo import VOUCHER
from phaseboard.shop.settings import ShopSettings
from tests.support.servers import eventually
from tests.support.system import System


def test_the_demo_tells_a_true_story_each_time_it_starts(tmp_path):
    with System(tmp_path) as system:
        for start in (1, 2):
            client = system.up("--demo").client
            eventually(lambda n=start: system.log().count("a gate corrected it") == n, timeout=60)
            assert len(client.approvals()) == 1
            declined = re.findall(r"order (\d+) was declined", system.log())[start - 1]
            assert client.order(declined)["results"]["stock_release"]["units"] == 3
            calls = [
                (event["type"], event["arguments"]["amount_minor"])
                for event in client.events(f"V{start}", workflow=VOUCHER.name)
                if "tool" in event
            ]
            assert calls == [("refusal", 12_800), ("tool_call", 1280)]
            assert system.stop("up") == 0
        assert "Traceback" not in system.log()


def test_a_real_shop_has_no_agent_that_errs_on_purpose():
    assert VOUCHER.name not in order_app(ShopSettings(payments="sandbox")).workflows
