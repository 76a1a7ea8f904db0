"""The project as a user gets it: in a new environment, with only the dependencies that it declares."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from tests.harness.browser import chromium
from tests.harness.paths import ROOT
from tests.harness.sandbox_command import running_sandbox, usual_ports_taken

NARRATION = [
    r"the console, at http://127\.0\.0\.1:\d+/#nodemend-link-",
    r"Flower is at http://127\.0\.0\.1:\d+",
    r"shop/postgres-0: PodDisruptionBudget shop/postgres needs 1 healthy pod",
    r"gpu-1: waiting on volumes.*\s+shop-data: still attached",
    r"gpu-1.*rebooted, verified and back in service",
    r"shop/postgres-0 runs again",
    r"gpu-2.*terminated",
    r"The Event on the Node: Warning RemediationTimeout: gpu-3",
    r"Everything is stopped.* the console at http://127\.0\.0\.1:\d+/",
]


def outside_the_checkout():
    """Without the variables that could lead Python or git back to the checkout."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    return env | {"GIT_CONFIG_GLOBAL": os.devnull}


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=outside_the_checkout(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, since a build leaves files where it runs."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "venv", "node_modules", "site")
    return shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored)


def wheel(source):
    run(sys.executable, "-m", "build", "--installer", "uv", cwd=source)
    [built] = (source / "dist").glob("*.whl")
    return built


def git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_and_the_console_work_in_a_new_environment(package, source, tmp_path):
    uv, venv = find_uv_bin(), tmp_path / "venv"
    run(uv, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    pins = "source/constraints.txt"  # relative, since uv splits this argument at spaces
    run(uv, "pip", "install", "--python", venv, "--constraints", pins, package(source), cwd=tmp_path)
    shutil.rmtree(source)

    [packages] = venv.glob("lib/*/site-packages")
    [record] = packages.glob("nodemend-*.dist-info/RECORD")
    installed = {line.partition(",")[0] for line in record.read_text().splitlines()}
    assert {Path(file).parts[0] for file in installed} == {"nodemend", record.parent.name, ".."}
    assert {
        "nodemend/py.typed",
        *(f"nodemend/{name}/__init__.py" for name in ("tasks", "workers", "config")),
    } < installed
    importable = "import importlib.util as i; print(*filter(i.find_spec, ['tasks', 'workers', 'config', 'pytest']))"
    assert run(venv / "bin/python", "-c", importable, cwd=tmp_path).split() == []

    with usual_ports_taken():
        said = run(venv / "bin/nodemend", "demo", cwd=tmp_path)

    assert re.search(r"[\s\S]*?".join(NARRATION), said), said

    sandbox = running_sandbox("--nodes=8", program=[venv / "bin/nodemend"], cwd=tmp_path, env=outside_the_checkout())
    with sandbox as where, chromium() as browser:
        (page := browser.new_page()).goto(where["console"])
        expect(page.get_by_role("link", name="gpu-8: In service")).to_be_visible(timeout=45_000)
        with page.expect_response("**/assets/chart-*.js") as plots:
            page.get_by_role("link", name="Reports").click()
        assert plots.value.ok
