"""`geofuse init`: write a project file and its schema, and say what `run` would refuse."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fusion.init.roles import assign_roles
from fusion.init.survey import survey
from fusion.init.text import project_text
from fusion.plan import plan
from fusion.schema import schema_text
from fusion.targets import target_named
from sensors.errors import InputError
from sensors.files import PathLike, check_output, check_suffix, whole_or_nothing


def init(
    paths: Sequence[PathLike],
    out: PathLike = "project.yaml",
    *,
    target: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[str]:
    """Write a commented project file for files, folders or globs, with its JSON schema beside it.

    Each of `options` goes to the sensors that have it, and `crs` to the files that state none.
    Returns what is left to mend before the project can run.
    """
    project = Path(os.path.normpath(Path(out).absolute()))
    check_suffix(out, [".yaml", ".yml"], "a project file is YAML")
    if target is not None:
        target_named(target, "--target")
    schema = project.with_suffix(".schema.json")
    for path in (project, schema):
        check_output(path, inputs=paths, overwrite=overwrite)
    roles = assign_roles(survey(paths, options), target)
    text = project_text(roles, project.parent, quote(schema.name))
    for path, content in ((schema, schema_text()), (project, text)):
        with whole_or_nothing(path) as scratch:
            scratch.write_text(content, encoding="utf-8")

    # A folder may hold anything, but a file that was named outright was meant to be used.
    named = {os.path.normpath(Path(path).absolute()) for path in paths}
    meant = [group for group in roles.unused if named & {*group.train, *group.test}]
    found = [group.facts for group in (*roles.sources.values(), *meant)]
    if problems := [facts["problems"][-1] for facts in found if not facts["usable"]]:
        return problems
    try:
        plan(out)
    except InputError as error:
        return [str(error)]
    return []
