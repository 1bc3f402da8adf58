import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
OWN = {"sensors", "fusion"}
FROM_CONDA = {"pdal", "pyroSAR", "sqlalchemy"}


def imported():
    """Also what is imported inside functions, which no run is sure to reach."""
    for file in (file for package in OWN for file in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_import_is_a_declared_dependency_and_every_dependency_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    makers = packages_distributions()
    needed = {
        module: {canonicalize_name(name) for name in makers.get(module, ())}
        for module in set(imported()) - OWN - FROM_CONDA - sys.stdlib_module_names
    }
    assert not [module for module, names in needed.items() if not names & declared]
    # dask makes the keys of a local cluster with it.
    assert declared - set().union(*needed.values()) == {"cryptography"}
