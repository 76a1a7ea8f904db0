"""An engine that is broken on purpose, to show that the checker can fail."""

import shutil
from pathlib import Path

import nodemend
from tests.harness.paths import SITE
from tests.harness.waiting import until


def start_sabotaged(engine, folder, module, right, wrong, settings):
    copy = shutil.copytree(Path(nodemend.__file__).parent, folder / "nodemend")
    path = copy / f"{module}.py"
    source = path.read_text()
    assert source.count(right) == 1, f"{module}.py no longer has this exactly once: {right}"
    path.write_text(source.replace(right, wrong))
    engine.start(settings, env={"PYTHONPATH": f"{folder}:{SITE}", "PYTHONSAFEPATH": "1"})
    return engine


def assert_objects(engine, cluster, promise, *breaches):
    """The checker names each of these breaches, and blames no other promise."""

    def objects():
        found = engine.broken_promises(cluster)
        named = all(any(words in broken.what for broken in found) for words in breaches)
        return named and {broken.promise for broken in found} == {promise}

    until(objects, lambda: "\n".join(map(str, engine.broken_promises(cluster))))
