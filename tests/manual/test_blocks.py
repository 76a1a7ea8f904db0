"""Every block of the manual is of a known kind, and is taken by the program that it is meant for."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from nodemend._cli.main import app
from tests.manual.pages import DOCS, PAGES, blocks, prose
from tests.manual.terminal import install_provider
from tests.packaging.chart import Helm

BLOCKS = [block for page in PAGES for block in blocks(page)]
NODEMEND = get_command(app)

_YAML_FILES = {
    None: "settings",
    "nodemend.yaml": "settings",
    "values.yaml": "values",
    "role.yaml": "manifest",  # test_how_to.py has the API server
    "machines.yaml": "inventory",
    "compose.override.yaml": "other program's",  # tests/packaging/test_compose.py renders these
    "alertmanager.yml": "other program's",
    "prometheus.yml": "other program's",
    "gpu-alerts.yaml": "other program's",
    "nvsentinel-values.yaml": "other program's",
}
_LANGUAGES = {
    "sh": "commands",
    "console": "commands",
    "csv": "inventory",
    "json": "other program's",
    "python": "other program's",
    "toml": "other program's",
    "diff": "for the reader",  # tests/handover/test_newer.py applies these
    "http": "for the reader",  # tests/providers/test_webhook.py sends this one
    "promql": "for the reader",
    "text": "for the reader",
}
_PARSERS = {
    "yaml": yaml.safe_load,
    "json": json.loads,
    "toml": tomllib.loads,
    "python": lambda text: ast.parse(text).body,
}


def kind_of(block):
    if block.language == "yaml":
        return _YAML_FILES.get(block.file)
    return _LANGUAGES.get(block.language)


def each(kind):
    return pytest.mark.parametrize("block", [block for block in BLOCKS if kind_of(block) == kind], ids=str)


def check_settings(text, folder):
    (file := folder / "nodemend.yaml").write_text(text)
    result = CliRunner().invoke(app, ["config", "check", str(file)], catch_exceptions=False)
    assert result.stdout.startswith("# The settings are valid."), result.output


def calls(command):
    """The arguments of each `nodemend` in a line of shell."""
    words = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    parts = [[]]
    for word in words:
        if word in ("|", "&&", "&", ";", ">", "--"):
            parts.append([])
        else:
            parts[-1].append(word)
    for part in parts:
        if part[:3] == ["docker", "compose", "exec"]:
            del part[:4]
        if part[:1] == ["command"]:
            del part[0]
        if part[:1] == ["nodemend"]:
            yield part[1:]


def resolved(arguments):
    """The command that the first words name, and the rest."""
    command, rest = NODEMEND, list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        command = command.commands[rest.pop(0)]
    return command, rest


def test_every_block_is_of_a_known_kind():
    assert [str(block) for block in BLOCKS if kind_of(block) is None] == []


@each("settings")
def test_settings_pass_config_check_with_no_warning(block, tmp_path):
    if block.page != DOCS / "how-to/write-a-provider.md":
        check_settings(block.text, tmp_path)
        return
    install_provider(block.page, tmp_path)
    (tmp_path / "nodemend.yaml").write_text(block.text)
    command = [sys.executable, "-m", "nodemend", "config", "check", "nodemend.yaml"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
    assert done.stdout.startswith("# The settings are valid."), done.stderr


@each("values")
def test_values_render_the_chart(block, tmp_path):
    values = yaml.safe_load(block.text)

    assert ("Deployment", "nodemend-controller") in Helm(tmp_path).render(**values)
    check_settings(json.dumps(values.get("settings", {})), tmp_path)


@each("inventory")
def test_an_inventory_is_taken(block, tmp_path):
    (inventory := tmp_path / f"machines.{block.language}").write_text(block.text)
    check_settings(f"providers: {{bmc: {{type: redfish, inventory: {inventory}}}}}", tmp_path)


@each("other program's")
def test_another_programs_file_is_well_formed(block):
    assert _PARSERS[block.language](block.text)


@each("commands")
def test_commands_parse_in_bash_and_in_nodemend(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ca.pem").touch()  # the parser looks for it

    commands = block.commands
    assert commands
    for arguments in (arguments for one in commands for arguments in calls(one.line)):
        command, rest = resolved(arguments)
        command.make_context("nodemend", rest)  # raises if they do not parse


def test_a_command_in_a_sentence_exists_and_has_its_options():
    unknown = []
    for page in PAGES:
        for span in re.findall(r"`nodemend ([a-z][^`]*)`", prose(page)):
            command, rest = resolved(span.split())
            options = {option for one in command.params for option in (*one.opts, *one.secondary_opts)}
            unknown += [(page.name, span) for word in rest if word.startswith("-") and word not in options]
    assert unknown == []
