"""A node's page, and the actions on it."""

import re

import pytest
from playwright.sync_api import expect

from nodemend._sandbox.machines import FAILS
from tests.console.screens import await_listed, button, card, choose, confirm
from tests.harness.waiting import until

MARKUP = '<img src=x onerror="document.title=1"><b id="injected">&amp;</b>'
JOBS = {"burn-in": {"pod": {"containers": [{"name": "main", "image": "none"}]}}}


def actions(page):
    return card(page, "Actions").get_by_role("button")


def test_a_reboot_says_what_it_will_do_needs_the_name_and_shows_its_way(api, engine, cluster, tab, ours):
    pod, operator = ours.guarded_pod(), api.account(cluster, "get reboot steer", "a")
    page = tab(api.url, operator.token, f"/nodes/{ours.name}", timezone_id="America/New_York")
    expect(button(page, "Terminate")).to_be_disabled()
    expect(button(page, "Terminate")).to_have_accessible_description("You lack the verb terminate on the pool a")

    dialog = choose(page, "Reboot")
    expect(dialog).to_contain_text(f"Is blocked by{pod.full_name} (PodDisruptionBudget")
    expect(dialog).to_contain_text(f"Nothing will start {pod.full_name} again")
    for reason, typed in (("new BIOS", ours.name[:-1]), (" ", ours.name)):
        dialog.get_by_label("Reason").fill(reason)
        dialog.get_by_label("to confirm").fill(typed)
        page.keyboard.press("Enter")
        expect(button(dialog, "Reboot")).to_be_disabled()
    assert engine.client.status(ours.name) is None
    confirm(dialog, "new BIOS", ours.name)

    expect(card(page, "Why")).to_contain_text(f"{pod.full_name}: PodDisruptionBudget")
    expect(card(page, "Why")).to_contain_text("Let those pods go")
    stages = page.get_by_role("list", name="Stages").get_by_role("listitem")
    expect(stages).to_contain_text([re.compile(r"Drain\s*running"), *[re.compile("ahead")] * 4])
    expect(actions(page)).to_have_text(["Cancel", "Extend", "Terminate"])

    cluster.open_budget()

    expect(card(page, "Last run")).to_contain_text("rebooted, verified and back in service")
    expect(stages).to_contain_text(["done"] * 5)
    expect(card(page, "The machine's past")).to_contain_text(f"new BIOS{operator.name}")
    assert all(re.search(r"GMT-[45]$", time) for time in page.locator("time").all_inner_texts())
    button(page, "UTC").click()
    expect(page.locator("time").first).to_have_text(re.compile(r" UTC$"))


@pytest.mark.settings(jobs=JOBS, on_failure="park", verify={"jobs": ["burn-in"]}, lemons={"faults": 1})
def test_text_from_events_jobs_and_people_stays_text_and_a_repaired_node_is_verified(admin, api, engine, ours):
    ours.annotate({f"{FAILS}burn-in": f"job {MARKUP}"})
    engine.publish(ours, message=f"event {MARKUP}", checkName=MARKUP[:26], agent=MARKUP)
    engine.reaches(ours, state="parked")
    page = admin(f"/nodes/{ours.name}")

    expect(card(page, "Run: reboot").locator("pre")).to_have_text(f"job {MARKUP}")
    expect(card(page, "Health events")).to_contain_text(f"event {MARKUP}")
    expect(page.get_by_role("list", name="Stages").get_by_role("listitem").last).to_contain_text("stopped")
    ours.annotate({f"{FAILS}burn-in": None})
    confirm(choose(page, "Verify"), f"person {MARKUP}")
    expect(card(page, "Last run: verify")).to_contain_text(f"person {MARKUP}")
    assert not ours.cordoned

    for view, text in ((f"/nodes/{ours.name}", MARKUP), ("/audit", f"person {MARKUP}"), ("/reports", MARKUP[:26])):
        page.goto(f"{api.url}/#{view}")
        expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.locator("main img, #injected")).to_have_count(0)


def test_forcing_needs_the_name_and_a_dialog_notices_that_its_node_has_changed(admin, engine, ours):
    engine.publish(ours, recommendedAction="CONTACT_SUPPORT")
    engine.reaches(ours, state="held")
    page = admin(f"/nodes/{ours.name}")
    expect(card(page, "Open faults")).to_contain_text("GPU has fallen off the bus")
    expect(dialog := choose(page, "Force release")).to_contain_text("forced past an open fault")
    confirm(dialog, "a false alarm", ours.name)
    expect(card(page, "Open faults")).to_contain_text("dismissed")
    until(lambda: not ours.cordoned)
    expect(card(page, "Last run")).to_be_visible()
    expect(actions(page)).to_have_text(["Cordon", "Drain", "Reboot", "Terminate"])

    dialog = choose(page, "Terminate")
    dialog.get_by_label("Reason").fill("retired")
    dialog.get_by_label("to confirm").fill(ours.name)
    expect(button(dialog, "Terminate")).to_be_enabled()
    engine.submit(ours, "cordon")

    expect(dialog.get_by_role("alert")).to_contain_text("The node has changed")
    expect(button(dialog, "Terminate")).to_be_disabled()


@pytest.mark.settings(protect_selector="pool=a")
def test_a_release_that_lets_a_deleted_node_go_says_so_and_needs_the_name(admin, engine, ours):
    ours.guarded_pod()
    until(lambda: ours.finalizers)
    ours.delete()
    engine.reaches(ours, code="DrainBlocked")
    page = admin(f"/nodes/{ours.name}")
    confirm(choose(page, "Cancel"), "not now")

    expect(actions(page)).to_have_text(["Release", "Park", "Retry"])
    expect(card(page, "Why")).to_contain_text("lets it go at once")
    expect(dialog := choose(page, "Release")).to_contain_text("it goes at once, drained or not")
    confirm(dialog, "it is gone anyway", ours.name)
    until(lambda: ours.get() is None)


def test_a_dead_node_is_fenced_only_on_a_persons_word_and_a_refusal_is_shown(admin, engine, ours):
    ours.guarded_pod()
    engine.submit(ours, "terminate")
    engine.reaches(ours, code="DrainBlocked")
    engine.client.cancel(ours.name)
    ours.die()
    page = admin(f"/nodes/{ours.name}")
    expect(dialog := choose(page, "Fence")).to_contain_text("is then rebooted and verified")
    dialog.get_by_label("Reason").fill("it is dark")
    dialog.get_by_label("to confirm").fill(ours.name)
    button(dialog, "Fence").click()
    expect(dialog.get_by_role("alert")).to_contain_text("none of its providers can prove a machine off")
    button(dialog, "Back").click()

    ours.behave(platform_acts_in=None)
    expect(dialog := choose(page, "Confirm off")).to_contain_text("You vouch that the machine is off")
    confirm(dialog, "I have pulled its plug", ours.name)

    expect(card(page, "Why")).to_contain_text("It was proved off at")
    assert ours.out_of_service


def test_a_machines_past_follows_it_to_a_new_name_and_wrong_addresses_say_what_to_do(admin, api, engine, cluster):
    uuid = {"systemUUID": "5f2c1d0e-8a47-4b3e-9c61-2d7f0a9b4e18"}
    (old := cluster.node()).patch_status(nodeInfo=uuid)
    await_listed(api, old, lambda listed: listed["system_uuid"])
    run = engine.submit(old, reason="under its old name").wait(45)
    old.remove()
    (new := cluster.node()).patch_status(nodeInfo=uuid)
    page = admin(f"/nodes/{new.name}")

    expect(card(page, "The machine's past")).to_contain_text(f"reboot, as {old.name}")
    card(page, "Table of past runs").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Run {run.id}")
    for view, text in (
        (f"/nodes/{old.name}", "Its Node has been deleted"),
        ("/nodes/no-such-node", "No Node has this name"),
        ("/runs/0", "no run has it"),
        ("/rolls/0", "No such roll"),
        ("/nodes/..", "This address leads nowhere"),
    ):
        page.goto(f"{api.url}/#{view}")
        expect(page.get_by_role("main")).to_contain_text(text)
