def pytest_collection_modifyitems(items):
    """The start page has a sandbox of its own, which is gone before the other tests start theirs."""
    items.sort(key=lambda item: item.path.name != "test_start.py")
