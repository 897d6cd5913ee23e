import re

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from phaseboard.api.metrics import FIGURES
from phaseboard.testing import TestBoard
from tests.support.api_server import ADMIN_TOKEN, serving
from tests.support.paths import ROOT


def scrape(url):
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    text = httpx.get(f"{url}/metrics", headers=headers, trust_env=False).raise_for_status().text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def figure(name, **labels):
        [value] = (
            sample.value
            for sample in samples
            if sample.name == f"phaseboard_{name}" and labels.items() <= sample.labels.items()
        )
        return value

    return figure


def test_the_figures_tell_what_happened_and_outlast_redis(deciding_app, redis_server, database_url):
    with (
        TestBoard(deciding_app, redis_url=redis_server.url, database_url=database_url) as board,
        serving(board) as admin,
    ):
        assert httpx.get(f"{admin.url}/metrics", trust_env=False).status_code == 401
        board.run({"order": "small"})
        board.run({"order": "large"})
        board.advance(days=3)
        late = scrape(admin.url)
        assert late("archive_lag_seconds") > 2 * 86_400  # nothing has archived yet
        board.run({"order": "small"})
        board.run({"order": "large"}).reject()
        admin.pause("telling")
        board.wait(board.engine.catch_up())

        with serving(board) as second:
            figure = scrape(second.url)
        assert figure("board_up") == 1
        assert figure("cases", phase="telling", status="ready") == 2
        assert figure("cases", phase="deciding", status="waiting") == 1
        assert figure("cases", phase="dropped", status="done") == 1
        assert figure("transitions_total", to="telling") == 2
        assert figure("transitions_total", to="dropped", reason="rejected") == 1
        assert figure("approvals_open") == 1
        three_days = pytest.approx(3 * 86_400, rel=0.01)
        assert figure("oldest_approval_seconds") == three_days
        assert figure("oldest_case_seconds", phase="telling") == three_days
        assert figure("phase_paused", phase="telling") == 1
        assert figure("phase_workers", phase="telling") == 0
        assert figure("archive_lag_seconds") == figure("timers_late_seconds") == 0

        redis_server.kill()
        figure = scrape(admin.url)
        assert (figure("board_up"), figure("cases", phase="telling", status="ready")) == (0, 2)


def test_the_alerts_and_the_manual_name_only_real_figures():
    def named(file):
        return set(re.findall(r"phaseboard_(\w+)", (ROOT / file).read_text(encoding="utf-8")))

    assert set() < named("examples/alerts.yml") <= FIGURES.keys()
    assert named("docs/operating.md") == FIGURES.keys()
