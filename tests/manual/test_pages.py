"""The manual names every setting, command, reason code and alert, and its links lead somewhere."""

import re
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, get_args, get_origin

import pytest
import yaml
from pydantic import BaseModel
from typer.main import get_command

from nodemend import Fleet, Gang, PodPreview, Preview, Roll
from nodemend._cli.main import app
from nodemend._cli.options import checked_settings
from nodemend._values.codes import Code, EventReason
from nodemend.config.policy import Policy
from nodemend.config.rules import EventMatch, LastingCondition, Rule
from nodemend.config.settings import Settings
from nodemend.providers import ProviderSettings
from nodemend.providers._installed import type_names
from tests.harness.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNBOOK = ROOT / "docs/reference/runbook.md"


def settings_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        key, kind = prefix + (field.alias or name), field.annotation
        if is_model(kind) and kind is not Policy:  # a rule's policy has the keys of the top level
            yield from settings_keys(kind, f"{key}.")
            continue
        yield key
        if get_origin(kind) is list and is_model(item := get_args(kind)[0]):
            yield from settings_keys(item, f"{key}[].")


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def commands(group: Any, prefix: str = "") -> Iterator[str]:
    for name, command in group.commands.items():
        yield from commands(command, f"{prefix}{name} ") if hasattr(command, "commands") else [prefix + name]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page: Path) -> list[str]:
    return [target for target in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in target]


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_settings_page_has_a_row_for_each_key_and_no_other() -> None:
    rows = re.findall(r"^\| `([^`]+)` \|.+\|.+\|$", prose(ROOT / "docs/reference/settings.md"), re.MULTILINE)
    assert sorted(rows) == sorted(settings_keys(Settings))


def test_the_faults_page_names_every_key_of_a_rule() -> None:
    keys = {
        field.alias or name
        for model in (Rule, EventMatch, LastingCondition)
        for name, field in model.model_fields.items()
    }
    assert keys <= set(re.findall(r"`(\w+)`", prose(ROOT / "docs/reference/faults.md")))


def test_the_cli_page_has_a_row_for_each_command_and_no_other() -> None:
    rows = re.findall(r"^\| `nodemend((?: [a-z]+)+)", prose(ROOT / "docs/reference/cli.md"), re.MULTILINE)
    assert {row.strip() for row in rows} == set(commands(get_command(app)))


def test_the_runbook_has_one_row_for_each_code_and_no_other() -> None:
    codes = set(Code) - {Code.ADMITTED, Code.JOINED}  # those are a preview's
    cells = re.findall(r"^\| (`[^|]+`) \| [^|]+ \| [^|]+ \|$", prose(RUNBOOK), re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(codes)


def test_the_events_page_names_every_reason_that_is_not_a_code() -> None:
    assert set(EventReason) <= set(re.findall(r"`(\w+)`", prose(ROOT / "docs/reference/events.md")))


def test_the_runbook_has_a_heading_for_each_alert_and_no_other() -> None:
    groups = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())["groups"]
    alerts = [rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule]
    headings = re.findall(r"^### (.+)", prose(RUNBOOK).partition("\n## Alerts\n")[2], re.MULTILINE)
    assert sorted(headings) == sorted(alerts)


def test_the_cli_page_names_every_field_of_the_fleet_and_of_a_preview() -> None:
    fields = {"fleet.": Fleet.__struct_fields__, "": Preview.__struct_fields__, "pods[].": PodPreview.__struct_fields__}
    fields[""] += Roll.__struct_fields__ + Gang.__struct_fields__
    keys = {prefix + name for prefix, names in fields.items() for name in names} - {"pods"}
    assert keys <= set(re.findall(r"`([^`]+)`", prose(ROOT / "docs/reference/cli.md")))


def test_the_index_links_to_every_page() -> None:
    index = ROOT / "docs/index.md"
    assert {index.parent / target for target in links(index)} >= set(PAGES[1:]) - {index}


@pytest.mark.parametrize("kind", type_names())
def test_each_type_of_provider_has_a_page_that_names_its_keys(kind: str) -> None:
    (entry,) = entry_points(group="nodemend.provider_types", name=kind)
    keys = entry.load().Settings.model_fields.keys() - ProviderSettings.model_fields.keys()

    assert f"{kind}.md" in links(ROOT / "docs/reference/providers/index.md")
    assert keys <= set(re.findall(r"`(\w+)`", prose(ROOT / f"docs/reference/providers/{kind}.md")))


@pytest.mark.parametrize("page", ["README.md", "docs/reference/steps.md", "docs/reference/providers/index.md"])
def test_the_first_settings_on_a_page_pass_config_check(page: str, tmp_path: Path) -> None:
    written = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / page).read_text())[0]
    (file := tmp_path / "nodemend.yaml").write_text(written)

    assert "bmc" in checked_settings(file, None, None).providers


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page: Path) -> None:
    for target in links(page):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), target
