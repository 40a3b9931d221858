"""The C of one kernel. docs/kernels.md lists what its template sees."""

import functools
from pathlib import Path

import jinja2

from gradlet.emit.text import c_type, environment, indented
from gradlet.kernels import index, registry
from gradlet.link.functions import Function


@functools.cache
def _environment(folders: tuple[Path, ...]) -> jinja2.Environment:
    loaders = [jinja2.PackageLoader("gradlet.templates", "kernels"), jinja2.FileSystemLoader(folders)]
    made = environment().overlay(loader=jinja2.ChoiceLoader(loaders))
    made.globals = made.globals | index.FOR_TEMPLATES
    made.globals["c"] = made.get_template("common.j2").module
    return made


def render_kernel(function: Function) -> str:
    kernel, params = function.kernel, function.kernel.params
    types = {p.name: "gradlet_long" if p.dtype == "int64" else c_type(p.dtype) for p in function.pointers}
    star = "*" if kernel.in_place else "*restrict "
    arguments = [f"{'const ' if p.is_const else ''}{types[p.name]} {star}{p.name}" for p in function.pointers]
    first, last = (index.variable("first"), index.variable("last")) if kernel.units > 1 else (0, 1)
    if kernel.units > 1:
        arguments += ["int first", "int last"]
    if kernel.pause_cycles:
        arguments.append("gradlet_pacer *pacer")
    returns = "int" if kernel.status or kernel.pause_cycles else "void"
    signature = f"GRADLET_KERNEL {returns} {function.name}({', '.join(arguments)})"
    members = {name: getattr(params, name) for name in dir(params) if not name.startswith("_")}
    template = _environment(tuple(registry.TEMPLATE_FOLDERS)).get_template(f"{kernel.template}.c.j2")
    common = {"kernel": function.name, "signature": signature, "types": types, "epilogue": function.epilogue}
    return indented(template.render(members, first=first, last=last, **common))
