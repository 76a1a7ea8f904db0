"""Two versions of nodemend side by side: the release, installed from this repository's history, and the working tree.

The tests here know only what a user knows, so that they hold however the engine is arranged inside.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from filelock import FileLock
from uv import find_uv_bin

from tests.harness.paths import ROOT, SITE

RELEASE = "0a676fc16971999d2612e23b9f4917d641c3ee7e"
RELEASE_URL = f"git+{ROOT.as_uri()}@{RELEASE}"
MISREAD = re.compile(r"(?i)corrupt|NewerRecord|newer nodemend|Traceback|setting aside|cannot be read|unregistered task")


@dataclass(frozen=True)
class Version:
    """`python` and `program` are the starts of command lines. Both versions have the provider `spool`."""

    name: str
    python: list
    env: dict = field(default_factory=dict)
    not_promised: tuple = ()

    @property
    def program(self):
        return [*self.python, "-m", "nodemend"]

    def start_controller(self, engine):
        engine.controller = engine.spawn("controller", env=self.env, program=self.program)

    def start_worker(self, engine, log=None):
        """The worker has the version's name. With `log`, it writes there instead of to the engine's log."""
        engine.not_promised += self.not_promised
        redirect = ["sh", "-c", 'exec "$@" >"$0" 2>&1', log] if log else []
        engine.worker = engine.spawn("worker", "--name", self.name, env=self.env, program=[*redirect, *self.program])

    def start(self, engine):
        self.start_worker(engine)
        self.start_controller(engine)
        engine.await_ready()

    def run(self, engine, *arguments, stdin=None, exits=0):
        """Run this version's Python against the engine's cluster and Redis, and return what it printed."""
        command, env = [*self.python, *map(str, arguments)], engine.env | self.env
        result = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True)
        assert result.returncode == exits, result.stdout + result.stderr
        assert not MISREAD.search(result.stdout + result.stderr), result.stdout + result.stderr
        return result

    def cli(self, engine, *arguments, **options):
        return self.run(engine, "-m", "nodemend", *arguments, **options)

    def json(self, engine, *arguments, **options):
        return json.loads(self.cli(engine, *arguments, "-o", "json", **options).stdout)

    def assert_imports_from(self, folder):
        """With the directory and the variables that the engine's processes inherit, which both lead to the checkout."""
        command = [*self.python, "-c", "import nodemend; print(nodemend.__file__, end='')"]
        found = subprocess.run(command, env=os.environ | self.env, stdout=subprocess.PIPE, text=True, check=True).stdout
        assert Path(found).resolve() == (folder / "nodemend/__init__.py").resolve(), f"{self.name} runs other code"


def _run(*command, cwd):
    """Without the variables that could lead Python or git to another tree."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def _install(folder):
    try:
        pins = _run("git", "show", f"{RELEASE}:constraints.txt", cwd=ROOT)
    except AssertionError as error:
        advice = "These tests need a clone with its history; in a shallow one, run `git fetch --unshallow`."
        raise pytest.fail.Exception(f"git cannot show the release, {RELEASE}. {advice}\n{error}", False) from None
    (folder / "constraints.txt").write_text(pins)
    uv, provider = find_uv_bin(), f"{RELEASE_URL}#subdirectory=tests/provider_package"
    _run(uv, "venv", "--clear", "--python", sys.executable, "venv", cwd=folder)
    install = [uv, "pip", "install", "--python", folder / "venv"]
    _run(*install, "--constraints", "constraints.txt", RELEASE_URL, provider, cwd=folder)
    _run(*install, "--target", "provider", provider, cwd=folder)
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "far_end.pth").write_text(str(SITE))


@pytest.fixture(scope="session")
def _installed(tmp_path_factory):
    """A folder with the release in `venv`, and the release's test provider in `provider`. xdist's workers share it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "released"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "done").exists():
            _install(folder)
            (folder / "done").touch()
    return folder


@pytest.fixture(scope="session")
def released(_installed):
    # -I keeps the current directory and PYTHONPATH off the module path.
    version = Version("released", [str(_installed / "venv/bin/python"), "-I"], not_promised=(12,))
    [packages] = _installed.glob("venv/lib/*/site-packages")
    [origin] = packages.glob("nodemend-*.dist-info/direct_url.json")
    assert json.loads(origin.read_text())["vcs_info"]["commit_id"] == RELEASE
    version.assert_imports_from(packages)
    return version


@pytest.fixture(scope="session")
def current(_installed):
    version = Version("current", [sys.executable], {"PYTHONPATH": f"{ROOT}{os.pathsep}{_installed / 'provider'}"})
    version.assert_imports_from(ROOT)
    return version


@pytest.fixture
def versions(released, current):
    return {version.name: version for version in (released, current)}


@pytest.fixture
def assert_nothing_misread(stopped):
    """Looks through every run's timeline, the engine's log and any further logs."""

    def check(*logs):
        runs = [*stopped.client.runs(), *stopped.client.history(limit=1000)]
        lines = [json.dumps(run.to_dict()) for run in runs]
        for log in (stopped.log, *logs):
            lines += log.read_text().splitlines()
        assert [line for line in lines if MISREAD.search(line)] == []
        assert [child.name for child in stopped.children if child.exit_code is not None] == []

    return check
