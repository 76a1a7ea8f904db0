"""The manual names every setting, command, reason code and alert, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest
import yaml

from nodemend import Fleet, Gang, PodPreview, Preview, Roll
from nodemend._values.codes import Code, EventReason
from nodemend.config.settings import Settings
from nodemend.providers._installed import type_names
from tests.harness.paths import ROOT
from tests.manual.pages import DOCS, PAGES, anchors, links, names, prose
from tools import reference
from tools.reference import settings

REFERENCE = DOCS / "reference"


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_generated_page_is_up_to_date(name):
    assert (REFERENCE / name).read_text() == reference.generated(name), "run `make reference`"


def test_every_setting_has_a_description():
    models = [Settings.model_fields, *map(settings.provider_fields, type_names())]
    assert [key.path for fields in models for key in settings.keys(fields) if not key.field.description] == []


def test_each_reason_code_has_one_row_and_no_other_has():
    codes = set(Code) - {Code.ADMITTED, Code.JOINED}  # those are a preview's
    cells = re.findall(r"(?m)^\| (`[^|]+`) \| [^|]+ \| [^|]+ \|$", prose(REFERENCE / "reason-codes.md"))
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(codes)


def test_the_events_page_names_every_reason_that_is_not_a_code():
    assert set(EventReason) <= names(REFERENCE / "events.md")


def test_the_runbook_has_a_heading_for_each_alert_and_no_other():
    groups = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())["groups"]
    alerts = [rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule]
    assert sorted(re.findall(r"(?m)^### (.+)", prose(REFERENCE / "runbook.md"))) == sorted(alerts)


def test_the_json_page_names_every_field_of_the_fleet_and_of_a_preview():
    fields = {"fleet.": Fleet.__struct_fields__, "": Preview.__struct_fields__, "pods[].": PodPreview.__struct_fields__}
    fields[""] += Roll.__struct_fields__ + Gang.__struct_fields__
    keys = {prefix + name for prefix, some in fields.items() for name in some} - {"pods"}
    assert keys <= names(REFERENCE / "json.md")


@pytest.mark.parametrize("kind", type_names())
def test_each_type_of_provider_has_a_page_and_its_keys_listed(kind):
    assert f"{kind}.md" in links(REFERENCE / "providers/index.md")
    assert kind in anchors(REFERENCE / "settings.md")
    assert settings.provider_fields(kind).keys() <= names(REFERENCE / "settings.md")


def test_the_index_links_to_every_page():
    index = DOCS / "index.md"
    assert {DOCS / target for target in links(index)} >= set(DOCS.rglob("*.md")) - {index}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve_as_plain_files(page):
    for target in links(page):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), target


def test_the_site_builds_with_no_warning_and_loads_nothing_from_another_host(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]  # with --quiet, no warning would count
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    built = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    loads = re.compile(r"""(?:\ssrc=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//[^"')>]+""")

    assert done.returncode == 0, done.stderr
    assert built
    assert [found for file in built for found in loads.findall(file.read_text())] == []
    assert not [file for file in built if 'class="mermaid"' in file.read_text()], "the theme would fetch Mermaid"
