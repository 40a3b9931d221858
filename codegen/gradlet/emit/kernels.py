"""The C of one kernel."""

from gradlet.emit.text import c_type, indented, render
from gradlet.link.functions import Function
from gradlet.targets.cores import Target


def render_kernel(function: Function, target: Target) -> str:
    kernel, is_ranged = function.kernel, function.kernel.units > 1
    types = {p.name: "gradlet_long" if p.dtype == "int64" else c_type(p.dtype) for p in function.pointers}
    signature = render(
        "kernels/signature.j2",
        name=function.name,
        kernel=kernel,
        pointers=function.pointers,
        types=types,
        is_ranged=is_ranged,
    )
    values = {
        "kernel": function.name,
        "signature": signature.strip(),
        "first": "first" if is_ranged else "0",
        "last": "last" if is_ranged else "1",
        "types": types,
        "epilogue": function.epilogue,
        "target": target,
    }
    return indented(render(f"kernels/{kernel.template}.c.j2", **values, **kernel.params))
