"""The console's parts, as a person or a screen reader finds them."""

from playwright.sync_api import expect

from tests.harness.waiting import until


def card(page, title):
    return page.get_by_role("region", name=title).first


def cell(page, node, state=None):
    return page.get_by_role("link", name=f"{node}: {state or ''}", exact=bool(state))


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def tile(page, name):
    return page.locator(".tile", has=page.get_by_role("term").get_by_text(name, exact=True))


def choose(page, action):
    button(page, action).click()
    return page.get_by_role("dialog")


def confirm(dialog, reason, typed=None):
    dialog.get_by_label("Reason").fill(reason)
    if typed:
        dialog.get_by_label("to confirm").fill(typed)
    dialog.locator("[type=submit]").click()
    expect(dialog).to_be_hidden()


def await_listed(api, node, shows=lambda listed: True):
    """The API's cache follows the cluster with a lag, and what a page reads only once cannot catch up."""
    until(lambda: any(map(shows, api.admin.get(f"/nodes?node={node.name}")["items"])))
