from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASED = ROOT / "tests/released"
SITE = ROOT / "tests/harness/site"  # has the provider `far-end`
