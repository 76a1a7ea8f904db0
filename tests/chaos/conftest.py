import pytest

from tests.chaos.sabotage import start_sabotaged


@pytest.fixture
def sabotage(stopped, tmp_path, request):
    """Starts the engine from a copy in which one piece of a decision is replaced."""
    request.applymarker(pytest.mark.breaks_promises)
    return lambda module, right, wrong, **settings: start_sabotaged(stopped, tmp_path, module, right, wrong, settings)


def pytest_terminal_summary(terminalreporter):
    """Print what the tests measured."""
    for report in terminalreporter.stats.get("passed", []) + terminalreporter.stats.get("failed", []):
        for name, value in report.user_properties:
            if name == "figures":
                terminalreporter.write_line(value)
