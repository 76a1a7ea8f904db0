"""The first screen: that it shows what is so, and says when it cannot."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.console.screens import button, card, cell, choose, confirm, tile
from tests.harness.waiting import freeze


def test_the_map_and_what_needs_a_person_follow_the_cluster(admin, engine, cluster, ours, theirs):
    page = admin()
    needs = card(page, "Needs a person")
    expect(cell(page, ours.name, "In service")).to_be_visible()
    expect(needs).to_contain_text("Nothing does")

    ours.behave(platform_acts_in=None)
    engine.submit(ours)
    expect(cell(page, ours.name, "Running")).to_be_visible()
    expect(tile(page, "Budget")).to_contain_text("1 of 1,000")
    engine.submit(theirs, "drain", "a fan")
    dead = cluster.node({"pool": "a"})
    dead.die()
    expect(needs.get_by_role("listitem")).to_contain_text(
        [f"Not ready{dead.name}", f"Held{theirs.name}a fan · drain: drained"]
    )
    icons = "cells => cells.map(cell => getComputedStyle(cell, '::before').maskImage)"
    assert len(set(page.locator("a.cell").evaluate_all(icons))) == 3, "each state has its own icon"

    ours.behave(platform_acts_in=0)
    dead.remove()
    expect(cell(page, ours.name, "In service")).to_be_visible()
    expect(cell(page, dead.name)).to_have_count(0)
    expect(needs.get_by_role("listitem")).to_have_count(1)


def test_a_dismissed_fault_that_clears_leaves_the_map(admin, engine, ours):
    engine.publish(ours, recommendedAction="CONTACT_SUPPORT")
    engine.reaches(ours, state="held")
    engine.client.release(ours.name, force=True)
    page = admin()
    expect(cell(page, ours.name, "Open fault")).to_be_visible()

    engine.publish(ours, isHealthy=True, isFatal=False, recommendedAction="NONE")

    expect(cell(page, ours.name, "In service")).to_be_visible()


def test_search_filters_and_grouping_live_in_the_url(admin, engine, cluster):
    names = [f"gpu-{cluster.namespace}-{number}" for number in (2, 10, 11)]
    nodes = [cluster.node({"pool": "a", "rack": f"r{n % 2}", "row": "east"}, name) for n, name in enumerate(names)]
    engine.publish(nodes[2], recommendedAction="CONTACT_SUPPORT")
    page = admin()
    shown, groups = page.locator("a.cell:visible:not(.faded)"), page.locator(".group:visible > span")

    def showing(*wanted):
        expect(shown).to_have_count(len(wanted))
        assert shown.evaluate_all("cells => cells.map(cell => cell.dataset.node)") == [names[n] for n in wanted]

    expect(groups).to_have_text(["r0", "r1"])
    page.get_by_label("Search").fill("R1")
    showing(1)
    page.get_by_label("Search").fill("fallen bus")
    showing(2)
    page.get_by_label("Search").fill("nothing like it")
    page.get_by_role("link", name="Clear the search").click()
    page.get_by_label("Group by").select_option("row")
    expect(groups).to_have_text(["east"])
    showing(0, 1, 2)
    page.get_by_role("button", name="In service").click()
    page.get_by_label("View").select_option("list")

    page.reload()

    expect(card(page, "Table of nodes").get_by_role("row")).to_contain_text(["row", names[0], names[1]])
    expect(page.get_by_role("button", name="In service")).to_have_attribute("aria-pressed", "true")


def test_a_team_sees_its_pool_and_loses_it_with_its_role(api, cluster, tab, ours, theirs):
    team = api.account(cluster, "get", "a")
    page = tab(api.url, team.token)
    expect(cell(page, ours.name)).to_be_visible()
    assert theirs.name not in page.content()
    expect(button(page, "Pause")).to_be_disabled()
    expect(button(page, "Pause")).to_have_accessible_description("You lack the verb pause on the whole fleet")
    page.goto(f"{api.url}/#/nodes/{theirs.name}")
    expect(page.get_by_role("alert")).to_contain_text("lacks the verb get on the pool b")
    page.go_back()

    team.revoke()

    expect(page.get_by_role("alert")).to_contain_text("Ask your cluster's administrator for a nodemend role")
    assert ours.name not in page.content()
    team.allow("get", "b")
    expect(cell(page, theirs.name)).to_be_visible()


@pytest.mark.parametrize("outage", ["killed", "frozen", "without Redis"])
def test_old_data_is_never_passed_off_as_live(admin, api, engine, ours, outage):
    page = admin(timezone_id="Asia/Tokyo")
    expect(cell(page, ours.name, "In service")).to_be_visible()
    status = page.get_by_role("banner").get_by_role("status")
    expect(status).to_have_text("Live")

    if outage == "killed":
        api.stop()
    else:
        freeze(frozen := api.child if outage == "frozen" else engine.sandbox.redis)
    try:
        expect(status).to_have_text("Not live")
        expect(page.get_by_role("alert").first).to_contain_text(re.compile(r"What you see is from .*:\d\d GMT\+9"))
        expect(button(page, "Pause")).to_be_disabled()
        ours.patch(spec={"unschedulable": True})
    finally:
        api.start() if outage == "killed" else frozen.process.send_signal(signal.SIGCONT)

    expect(status).to_have_text("Live")
    expect(cell(page, ours.name, "Cordoned")).to_be_visible()


def test_it_says_when_no_controller_leads(admin, engine, ours):
    page = admin()
    expect(tile(page, "Engine")).to_contain_text("Healthy")

    engine.stop()

    expect(page.get_by_role("alert")).to_contain_text("No controller leads")
    expect(tile(page, "Engine")).to_contain_text("Down")
    expect(card(page, "Needs a person")).to_contain_text("no worker consumes")


@pytest.mark.settings(budget={"max_unhealthy": 1})
def test_the_pause_and_the_breaker_come_first_and_passing_the_breaker_needs_the_name(admin, engine, cluster, ours):
    page = admin()
    confirm(choose(page, "Pause"), "a network change")
    for _ in range(2):
        cluster.node().die()

    needs = card(page, "Needs a person").get_by_role("listitem")
    expect(needs).to_contain_text(["Breaker", "a network change", "Not ready", "Not ready"])
    expect(tile(page, "Breaker")).to_contain_text("Open")
    confirm(choose(page, "Resume"), "done")
    assert engine.client.fleet().paused is None

    cell(page, ours.name).click()
    expect(dialog := choose(page, "Cordon")).to_contain_text("The breaker is open")
    confirm(dialog, "it is really sick", ours.name)
    engine.reaches(ours, state="held")


def test_an_action_whose_answer_was_lost_is_not_done_twice(admin, engine):
    page = admin()
    page.route("**/api/v1/pause", lambda route: route.fetch().ok and route.abort(), times=1)
    dialog = choose(page, "Pause")
    dialog.get_by_label("Reason").fill("once")
    button(dialog, "Pause").click()
    expect(dialog).to_contain_text("It may have reached the engine all the same")
    assert "once" in engine.client.fleet().paused
    engine.client.resume()

    confirm(dialog, "once")

    assert engine.client.fleet().paused is None


def test_a_node_is_cordoned_by_keyboard_alone(admin, engine, cluster):
    first, second = (cluster.node({"pool": "a"}, f"gpu-{cluster.namespace}-{number}") for number in (1, 2))
    page = admin()
    expect(cell(page, second.name)).to_be_visible()

    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    tab_to(page.get_by_role("group", name="Map of a"))
    for key, node in (("ArrowRight", first), ("End", second), ("ArrowLeft", first), ("ArrowRight", second)):
        page.keyboard.press(key)
        expect(cell(page, node.name)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=second.name)).to_be_focused()
    tab_to(button(page, "Cordon"))
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(button(page, "Cordon")).to_be_focused()
    page.keyboard.press("Space")
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("fan noise")
    expect(page.locator("[type=submit]")).to_be_enabled()
    page.keyboard.press("Enter")

    assert engine.reaches(second, state="held").reason == "fan noise"
