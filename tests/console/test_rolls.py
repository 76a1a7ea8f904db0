"""Planning a roll, starting it and watching it."""

import re

from playwright.sync_api import expect

from tests.console.screens import await_listed, button, card, choose, confirm, tile
from tests.harness.gangs import JOBSET
from tests.harness.waiting import until


def is_in(state):
    return lambda listed: listed["run"] and listed["run"]["state"] == state


def test_a_roll_is_planned_then_started_as_planned_and_its_rest_cancelled(admin, api, engine, cluster, theirs):
    idle, *busy = nodes = [cluster.node({"pool": "a"}, platform_acts_in=None) for _ in range(3)]
    for node in busy:
        node.pod(metadata={"labels": {JOBSET: "train"}})
    engine.submit(parked := cluster.node({"pool": "a"}), "cordon").wait(45)
    engine.client.park(parked.name)
    await_listed(api, parked, is_in("parked"))
    page = admin("/rolls")
    expect(page.get_by_role("main")).to_contain_text("No roll is under way")
    page.get_by_role("link", name="Plan a roll").click()

    page.get_by_label("Pool").select_option("a")
    page.get_by_label("Canaries").fill("0")
    button(page, "Show the plan").click()
    expect(page.get_by_role("alert")).to_contain_text("Canaries:")
    page.get_by_label("Canaries").fill("1")
    page.get_by_label("At a time").fill("1")
    expect(button(page, "Start the roll")).to_have_count(0)
    button(page, "Show the plan").click()

    expect(card(page, "Table of the nodes in their order").get_by_role("row").nth(1)).to_contain_text(idle.name)
    expect(tile(page, "Gangs interrupted")).to_contain_text("1")
    expect(card(page, "The plan")).to_contain_text(f"Left out, as parked or not managed: {parked.name}")
    assert [run.node for run in engine.client.runs()] == [parked.name]
    latecomer = cluster.node({"pool": "a"})
    confirm(choose(page, "Start the roll"), "new kernel", "reboot 3 nodes")

    expect(page.get_by_role("main")).to_contain_text("0 of 3 nodes done")
    expect(page.get_by_role("heading", level=1)).to_be_focused()
    batch = engine.client.batch(page.url.rpartition("/")[2])
    assert {(run.node, run.reason) for run in batch.runs} == {(node.name, "new kernel") for node in nodes}
    assert engine.client.status(latecomer.name) is None
    idle.behave(platform_acts_in=0)
    expect(page.get_by_role("main")).to_contain_text("1 of 3 nodes done")
    expect(card(page, "Gangs interrupted")).to_contain_text(f"{cluster.namespace}/train")
    until(lambda: "running" in [engine.client.status(node.name).state for node in busy])

    confirm(choose(page, "Cancel the rest"), "enough for today")

    expect(page.get_by_role("main")).to_contain_text("1 left out")
    assert sorted(engine.client.status(node.name).state for node in busy) == ["cancelled", "running"]
    page.go_back()
    expect(page.get_by_label("At a time")).to_have_value("1")
    assert "plan=" not in page.url, "the same roll must not be offered again"
    page.get_by_role("link", name="Rolls").click()
    expect(card(page, "Asked for lately")).to_contain_text(re.compile(f"{batch.id}.*adminrebootnew kernel"))


def test_a_plan_cannot_be_started_once_one_of_its_nodes_is_parked(admin, api, engine, ours):
    await_listed(api, ours)
    page = admin("/rolls/new?pool=a&plan=1")
    dialog = choose(page, "Start the roll")
    dialog.get_by_label("Reason").fill("new kernel")
    dialog.get_by_label("to confirm").fill(ours.name)
    expect(button(dialog, "Start the roll")).to_be_enabled()

    engine.submit(ours, "cordon").wait(45)
    engine.client.park(ours.name)

    expect(dialog.get_by_role("alert")).to_contain_text("Show the plan again")
    expect(button(dialog, "Start the roll")).to_be_disabled()


def test_a_viewer_gets_the_plan_with_its_warnings_and_cannot_start_it(api, engine, cluster, tab, ours):
    pod = ours.guarded_pod()
    engine.submit(held := cluster.node({"pool": "a"}), "drain", "its lid is off").wait(45)
    await_listed(api, held, is_in("held"))
    page = tab(api.url, api.account(cluster, "get").token, "/rolls/new?selector=pool%3Da&plan=1")

    expect(card(page, "The plan")).to_contain_text(f"{ours.name} would be blocked by {pod.full_name}")
    expect(card(page, "The plan")).to_contain_text(f"{held.name} is held after a drain (its lid is off)")
    expect(button(page, "Start the roll")).to_have_accessible_description("You lack the verb reboot on the pool a")
    expect(button(page, "Start the roll")).to_be_disabled()
