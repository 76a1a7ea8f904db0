import runpy

from tests.harness.paths import ROOT


def test_the_charts_schema_is_that_of_the_settings():
    script = runpy.run_path(ROOT / "deploy/helm/values_schema.py")

    assert script["FILE"].read_text() == script["generated"](), "run `make schema`"
