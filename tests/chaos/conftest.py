def pytest_terminal_summary(terminalreporter):
    """Print what the tests measured."""
    for report in terminalreporter.stats.get("passed", []) + terminalreporter.stats.get("failed", []):
        for name, value in report.user_properties:
            if name == "figures":
                terminalreporter.write_line(value)
