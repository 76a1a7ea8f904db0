"""What happens to a dialog whose action has not been answered yet."""

from playwright.sync_api import expect

from tests.console.screens import button, cell, choose
from tests.harness.browser import sign_in
from tests.harness.waiting import until


def start_to_cordon(page, node):
    """Returns the request, which the browser holds back."""
    held = []
    page.route("**/api/v1/runs", lambda route: held.append(route))
    cell(page, node.name).click()
    (dialog := choose(page, "Cordon")).get_by_label("Reason").fill("fan noise")
    button(dialog, "Cordon").click()
    until(lambda: page.title() and held)  # Playwright runs handlers only while it is being called
    return held[0]


def test_escape_does_not_close_it(admin, engine, ours):
    page = admin()
    request = start_to_cordon(page, ours)

    for _ in range(3):  # Chromium lets a page prevent only the first `cancel`
        page.keyboard.press("Escape")

    expect(button(page, "Sending…")).to_be_visible()
    request.continue_()
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert engine.reaches(ours, state="held").reason == "fan noise"


def test_a_failure_after_the_page_was_left_is_shown_to_its_sender_alone(admin, api, cluster, ours):
    page = admin()
    request = start_to_cordon(page, ours)
    failure = page.get_by_role("alert").filter(has_text=f"Cordon {ours.name}")

    page.go_back()
    expect(cell(page, ours.name)).to_be_visible()
    request.abort()

    expect(failure).to_contain_text("It may have reached the engine all the same")
    expect(failure).not_to_contain_text("does nothing twice")
    for caller, shown in ((api.account(cluster, "get"), 0), (api.admin, 1)):
        button(page, "Sign out").click()
        sign_in(page, caller.token)
        expect(failure).to_have_count(shown)
    button(failure, "Dismiss").click()
    expect(failure).to_have_count(0)
