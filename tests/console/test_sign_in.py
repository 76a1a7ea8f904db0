"""Who gets in, and where their token goes."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.console.screens import button, cell, choose, confirm
from tests.harness.browser import sign_in


def test_a_token_stays_out_of_urls_and_lasting_storage_and_ends_with_a_sign_out(api, cluster, tab, ours):
    viewer = api.account(cluster, "get", audiences=["nodemend"])
    began, page = datetime.now(UTC), tab(api.url, view=f"/nodes/{ours.name}")
    for wrong, why in (("no-such-token", "does not take that token"), ("t\u00f6ken", "that is no token")):
        page.get_by_label("Kubernetes token").fill(wrong)
        button(page, "Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text(why, ignore_case=True)

    sign_in(page, f" Bearer {viewer.token[:80]}\n {viewer.token[80:]} ")

    expect(page.get_by_role("heading", level=1)).to_have_text(ours.name)
    page.reload()
    expect(page.get_by_role("banner")).to_contain_text(viewer.account)
    (second := page.context.new_page()).goto(api.url)
    expect(cell(second, ours.name)).to_be_visible()
    signature = viewer.token.rpartition(".")[2]
    assert signature not in json.dumps([page.context.storage_state(indexed_db=True), page.context.asked, page.url])
    assert signature not in api.log.read_text()

    button(second, "Sign out").click()

    for one in (page, second):
        expect(one.get_by_label("Kubernetes token")).to_have_value("")
        assert one.evaluate("sessionStorage.length") == 0
    audited = api.admin.client.audit(since=began)
    assert [entry.answer for entry in audited if entry.action == "GET /api/v1/me"] == ["unauthenticated"]


def test_a_token_that_stops_working_signs_its_user_out(api, cluster, tab, ours):
    viewer = api.account(cluster, "get")
    page = tab(api.url, viewer.token)
    expect(cell(page, ours.name)).to_be_visible()

    cluster.api.request("DELETE", f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/{viewer.account}")

    expect(page.get_by_label("Kubernetes token")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("does not take that token")
    assert ours.name not in page.content()


@pytest.fixture
def other_site(api, ours):
    """Its page posts a form whose text is a valid request, which needs no permission from the API's CORS."""
    name = json.dumps({"node": ours.name, "action": "reboot", "reason": ""})[:-2]
    form = f"""<form method=post enctype=text/plain action={api.url}/api/v1/runs><input name='{name}' value='"}}'>
        <button>Go</button></form><iframe src={api.url}/></iframe>"""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(form.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_a_proxys_bearer_signs_in_and_serves_no_other_site(api, cluster, tab, ours, other_site):
    operator = api.account(cluster, "get cordon reboot")
    page = tab(api.url, view=f"/nodes/{ours.name}", extra_http_headers={"Authorization": f"Bearer {operator.token}"})
    expect(page.get_by_role("banner")).to_contain_text(operator.account)
    expect(button(page, "Sign out")).to_have_count(0)

    for host in ("localhost", "127.0.0.1"):  # another site, and another port of this one
        (stranger := page.context.new_page()).goto(f"http://{host}:{other_site}/")
        assert stranger.frames[1].url.startswith("chrome-error:"), "the console must refuse to be framed"
        with stranger.expect_response(f"{api.url}/api/v1/runs") as posted:
            button(stranger, "Go").click()
        assert posted.value.status == 403
    assert api.admin.client.status(ours.name) is None

    page.bring_to_front()
    confirm(choose(page, "Cordon"), "through the proxy")
    assert api.admin.client.status(ours.name).wait(45).requested_by == operator.name
