import tomllib

from support.needs import ROOT


def test_the_wheel_lists_every_package():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {".".join(file.parent.relative_to(ROOT / "codegen").parts) for file in ROOT.glob("codegen/**/*.py")}
    assert set(setup["packages"]) == found | set(setup["package-dir"])
