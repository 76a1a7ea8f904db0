"""Every screen of `nodemend sandbox`, whose fleet has something to show on each."""

import csv
import json
import os
import re
import shlex
import subprocess
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
import urllib3
from playwright.sync_api import expect

from nodemend import Client
from tests.console.screens import button, card, cell, choose, tile
from tests.harness.paths import ROOT
from tests.harness.sandbox_command import running_sandbox
from tests.harness.waiting import until

pytestmark = pytest.mark.xdist_group("sandbox")

AXE = ROOT / "console/node_modules/axe-core/axe.min.js"
STATES = [
    "Failed",
    "Not ready",
    "Blocked",
    "Held",
    "Parked",
    "Running",
    "Queued",
    "Open fault",
    "Cordoned",
    "Not managed",
]
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def where():
    with running_sandbox() as printed:
        yield printed


def token(where, role):
    return subprocess.check_output(shlex.split(where["roles"][role]), env=os.environ | where["env"], text=True).strip()


@pytest.fixture(scope="module")
def client(where):
    return Client(server=where["api"], token=token(where, "admin"))


def test_its_link_signs_in_once_and_shows_nodes_in_every_state(where, tab):
    page = tab(where["console"])

    expect(page.get_by_role("group", name="Filter by state").get_by_role("button")).to_contain_text(STATES)
    expect(page.get_by_role("banner")).to_contain_text(re.compile("simulated, and so is all history before.*admin"))
    expect(page.locator("a.cell")).to_have_count(96)
    assert page.url == f"{where['api']}/#/"
    expect(tab(where["console"]).get_by_role("alert")).to_contain_text("This sign-in link has been used")
    with page.expect_response("**/api/v1/me"):
        page.goto(where["console"])
    expect(page.locator("a.cell")).to_have_count(96)


@pytest.mark.parametrize(
    ("role", "nodes", "allowed"),
    [("viewer", 96, 0), ("h100-team", 48, 3), ("operator", 96, 3), ("admin", 96, 4)],
)
def test_each_role_signs_in_as_printed(where, tab, role, nodes, allowed):
    page = tab(where["api"], token(where, role))
    expect(page.locator("a.cell")).to_have_count(nodes)

    cell(page, "gpu-2", "In service").click()

    expect(card(page, "Actions").get_by_role("button")).to_have_text(["Cordon", "Drain", "Reboot", "Terminate"])
    expect(card(page, "Actions").get_by_role("button", disabled=False)).to_have_count(allowed)


def test_each_stage_links_to_its_task_in_flower(where, client, tab):
    [parked] = [run for run in client.runs() if run.state == "parked"]
    page = tab(where["api"], token(where, "viewer"), f"/nodes/{parked.node}")
    links = page.get_by_role("link", name="Flower task")

    expect(links).to_have_count(6)
    for link in links.all():
        until(lambda link=link: parked.node in urllib3.request("GET", link.get_attribute("href")).data.decode())


def test_the_reports_have_the_apis_figures_as_plots_tables_and_exports(where, client, tab):
    period = {"since": datetime.now(UTC) - timedelta(days=20), "until": datetime.now(UTC) - timedelta(hours=1)}
    query = urlencode({end: moment.isoformat() for end, moment in period.items()})
    page, report = tab(where["api"], token(where, "viewer"), f"/reports?{query}"), client.report(**period)
    assert report.causes
    assert all("(simulated)" in row.cause for row in report.causes)

    expect(tile(page, "Faults").locator(".value")).to_have_text(str(report.total.faults))
    over_time = card(page, "GPU-hours lost over time")
    over_time.get_by_text("As a table").click()
    expect(over_time.locator("tbody tr").first).to_be_visible()
    bars = over_time.locator("tbody td:nth-child(2)").all_inner_texts()
    assert sum(float(bar.lstrip("<")) for bar in bars) == pytest.approx(report.total.fault_gpu_hours, rel=0.02)
    painted = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
    until(lambda: [canvas.evaluate(painted) for canvas in page.locator("canvas").all()] == [True, True])
    expect(card(page, "Lemons").get_by_role("link")).to_have_text([lemon.node for lemon in report.lemons])
    page.get_by_label("Pool", exact=True).select_option("a100")
    expect(card(page, "Table of pools").get_by_role("row")).to_have_count(2)
    with page.expect_download() as download:
        button(page, "Export causes as CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert {row["cause"] for row in rows} == {row.cause for row in report.causes if row.pool == "a100"}


def test_the_audit_is_filtered_paged_and_live(where, client, tab):
    page = tab(where["api"], token(where, "viewer"), "/audit")
    rows = card(page, "Table of the audit").locator("tbody tr")
    expect(rows).to_have_count(50)
    button(page, "Older").click()
    expect(rows.first).to_contain_text("simulated (unverified)")
    page.get_by_label("Answer").select_option("forbidden")
    expect(page.get_by_role("main")).to_contain_text("No entry matches")

    headers = {"Authorization": f"Bearer {token(where, 'h100-team')}"}
    urllib3.request("POST", f"{where['api']}/api/v1/runs", json={"node": "gpu-90", "action": "drain"}, headers=headers)

    expect(rows).to_contain_text([re.compile("h100-team.*drain.*gpu-90.*l40s.*Forbidden")])


@pytest.mark.parametrize(
    "options", [{"color_scheme": "light"}, {"color_scheme": "dark"}, PHONE], ids=["light", "dark", "phone"]
)
def test_axe_finds_nothing_serious_and_no_screen_is_wider_than_its_window(where, client, tab, options):
    runs, found = {run.code: run for run in client.runs()}, {}
    page = tab(where["api"], **options)
    page.evaluate(AXE.read_text())

    def look(name):
        expect(page.locator(".loading")).to_have_count(0)
        result = page.evaluate("axe.run({rules: {'target-size': {enabled: true}}, resultTypes: ['violations']})")
        assert result["passes"]
        for violation in result["violations"]:
            found[name, violation["id"], violation["impact"]] = [node["html"] for node in violation["nodes"][:3]]
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], name

    expect(page.get_by_label("Kubernetes token")).to_be_visible()
    look("sign-in")
    page.get_by_label("Kubernetes token").fill(token(where, "operator"))
    page.keyboard.press("Enter")
    for view, ready in {
        "/": "gpu-96: ",
        "/?view=list&state=failed,queued": "Table of nodes",
        f"/nodes/{runs['Parked'].node}": "Table of health events",
        "/rolls/new?pool=h100&plan=1": "Table of the nodes in their order",
        "/rolls": "Open roll",
        f"/rolls/{client.fleet().rolls[0].batch}": "Table of the roll's runs",
        "/reports": "A plot of hours lost over time",
        "/audit": "Table of the audit",
        "/nodes/gpu-1": "Table of past runs",
    }.items():
        page.evaluate(f"location.hash = {json.dumps(view)}")
        page.get_by_label(ready).wait_for()
        look(view)
    expect(choose(page, "Reboot")).to_contain_text("Is blocked by")
    look("dialog")

    assert not found
