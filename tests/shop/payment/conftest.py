import os
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.shop.payment.stripe_shop import FaultyLine, StripeShop
from tests.support.paths import ROOT
from tests.support.servers import eventually, free_port
from tests.support.skipping import missing

INSTALLED = ROOT / ".tools" / "stripe"
SERVE = """
import sys, seahaven.http, seahaven_stripe_world as stripe, seahaven_stripe_world.http_api as api
options = {"startup": {"livemode": False}}
port = int(sys.argv[1])
seahaven.http.serve(stripe.world, api.handle, host="127.0.0.1", port=port, reset_options=options)
"""


@pytest.fixture(scope="session")
def stripe_stand_in():
    """The address of a stand-in for Stripe's API, which honours idempotency keys."""
    python = Path(os.environ.get("STRIPE_STAND_IN", INSTALLED)) / "bin" / "python"
    if not python.exists():
        missing("The stand-in that scripts/stripe-stand-in installs")
    port, quiet = free_port(), subprocess.DEVNULL
    with subprocess.Popen([python, "-c", SERVE, str(port)], stdout=quiet, stderr=quiet) as server:

        def answers():
            try:
                return httpx.get(f"http://127.0.0.1:{port}")
            except httpx.TransportError:
                return None

        try:
            eventually(answers, timeout=60, interval=0.1)
            yield f"http://127.0.0.1:{port}/worlds/shop"
        finally:
            server.kill()


@pytest.fixture
def stripe_line(stripe_stand_in):
    """A connection to `stripe_stand_in` that can be made to fail."""
    with FaultyLine(stripe_stand_in) as line:
        yield line


@pytest.fixture
def stripe_shop(stripe_line):
    """A StripeShop that pays over `stripe_line`."""
    with StripeShop.open(stripe_line) as shop:
        yield shop
