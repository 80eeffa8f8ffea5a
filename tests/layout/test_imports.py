"""The package's layers: imports point one way, and no module lies loose."""

import ast
from importlib.util import resolve_name

from convgen.compiler.paths import PACKAGE

#: From the bottom up. A part imports only parts of earlier rows, and itself.
LAYERS = (
    "runtime compiler.symbolic compiler.paths",
    "compiler.plan layer_files",
    "compiler.toolchain",
    "compiler.emit",
    "compiler.stages",
    "compiler.modules compiler.on_demand",
    "network.ir",
    "network.passes network.frontends",
    "network.stages network.emit",
    "network.module",
    "inspection",
    "api",
    "grad",
    "__init__",
    "torch jax",
    "bench",
    "gpu_check",
    "cli",
    "__main__",
)
LEVELS = {part: level for level, row in enumerate(LAYERS) for part in row.split()}

#: `Conv` hands over a tensor that autograd follows. That shows only in a call, and imports then.
UPWARD = {("api", "torch")}


def part_of(module):
    _, first, *rest = module.split(".")
    if first in ("compiler", "network"):
        return f"{first}.{rest[0]}"
    return {"Conv": "api", "formulas": "inspection", "__version__": "__init__"}.get(first, first)


def imported(node, package):
    if isinstance(node, ast.Import):
        yield from (f"{name.name}.__init__" for name in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{name.name}" for name in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, package)


def imports():
    """Each module of the package, with each name that it imports, in full."""
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for name in imported(ast.parse(path.read_bytes()), module.rpartition(".")[0]):
            yield module, name


def test_every_module_has_a_layer():
    assert {part_of(module) for module, _ in imports()} <= LEVELS.keys()


def test_imports_point_down():
    pairs = {(part_of(a), part_of(b)) for a, b in imports() if b.startswith("convgen.")}
    assert {(a, b) for a, b in pairs if a != b and LEVELS[a] <= LEVELS[b]} == UPWARD


def test_the_runtime_can_be_copied_into_a_module():
    for path in (PACKAGE / "runtime").rglob("*.py"):
        names = imported(ast.parse(path.read_bytes()), "copy._runtime.gpu")
        assert not {name.split(".")[0] for name in names} & {"convgen", "sympy", "jinja2"}, path


def test_the_network_compiler_knows_no_framework():
    frameworks = {(a, b.split(".")[0]) for a, b in imports() if a.startswith("convgen.network.")}
    for module, name in frameworks:
        assert name not in ("onnx", "torch") or f".frontends.{name}." in module, module
