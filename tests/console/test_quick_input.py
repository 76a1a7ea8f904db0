"""A browser may handle the next input before the events that the last one queued, and before its next frame."""

import pytest
from playwright.sync_api import expect

from tests.console.screens import cell, choose, confirm


def in_one_turn(page, *inputs):
    """Runs each script as if it were a person's input: only microtasks, such as Preact's rendering, come between."""
    page.evaluate(f"async () => {{ {'; await new Promise(queueMicrotask); '.join(inputs)} }}")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def click(selector, text):
    return f"[...document.querySelectorAll('{selector}')].find(one => one.textContent.startsWith('{text}')).click()"


def test_a_filter_does_not_bring_back_the_search_that_was_just_cleared(admin, api, ours):
    page = admin("/?q=nothing+like+it")
    expect(page.get_by_role("link", name="Clear the search")).to_be_visible()
    view = "const view = [...document.querySelectorAll('select')].at(-1)"

    in_one_turn(
        page,
        click("a", "Clear the search"),
        f"{view}; view.value = 'list'; view.dispatchEvent(new Event('change'))",
    )

    assert page.url == f"{api.url}/#/?view=list"
    expect(page.get_by_role("link", name=ours.name, exact=True)).to_be_visible()


def test_a_new_pages_heading_does_not_take_the_focus_from_a_field(admin, ours):
    page = admin()
    cell(page, ours.name).click()
    expect(page.get_by_role("heading", name=ours.name)).to_be_focused()

    in_one_turn(page, click("nav a", "Fleet"), "document.querySelector('main input').focus()")

    page.keyboard.type("rack")
    expect(page.get_by_label("Search")).to_have_value("rack")


@pytest.mark.parametrize(
    "leave",
    [click("dialog button", "Back"), "document.querySelector('dialog').requestClose()"],
    ids=["Back", "Escape"],
)
def test_a_dialog_that_closes_does_not_close_the_next_or_pass_on_its_reason(admin, engine, ours, leave):
    page = admin(f"/nodes/{ours.name}")
    choose(page, "Drain").get_by_label("Reason").fill("a slip")

    in_one_turn(page, leave, click("button", "Cordon"))

    dialog = page.get_by_role("dialog", name=f"Cordon {ours.name}")
    expect(dialog.get_by_label("Reason")).to_have_value("")
    confirm(dialog, "fan noise")
    assert engine.reaches(ours, state="held").action == "cordon"
