"""Imports go one way, in every folder, and no package uses another's private names."""

import ast
import functools
import graphlib
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import pytest
import scipy.sparse as sp

import specspmv

# Lowest first. Those on one line do not use each other.
LAYERS = """
    frozen
    ir
    runtime
    matrix
    analysis plan
    formats
    methods program
    backends
    tuning
    tuned
    spmm trisolve powers direct
    closure report
    operator
    api adaptive multigrid
    preconditioners
    solvers
    autosolve interop
    numba petsc torch
    __init__
    tools
    __main__
"""
HEIGHTS = {name: at for at, line in enumerate(LAYERS.split("\n")) for name in line.split()}
# The attributes of scipy's matrices, of named tuples and of tensors.
FOREIGN = {*dir(sp.csr_array((1, 1))), "_asdict", "_fields", "_replace", "_values"}
PACKAGE = Path(specspmv.__file__).parent
TREES = {
    path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imported(tree, folder):
    """Each name of the library that the code imports, wherever it does, as a path within it."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            module = resolve_name(relative, ".".join(["specspmv", *folder]))
            names |= {f"{module}.{alias.name}" for alias in node.names}
    return {tuple(name.split(".")[1:]) for name in names if name.split(".")[0] == "specspmv"}


def module_of(name):
    """The file that a name comes from. A package's own names come from its `__init__`."""
    options = name, (*name, "__init__"), name[:-1], (*name[:-1], "__init__")
    return next(option for option in options if option in TREES)


@functools.cache
def edges():
    return {(user, name) for user, tree in TREES.items() for name in imported(tree, user[:-1])}


def cycle_among(pairs):
    """A cycle among the files and folders of any one folder, if there is one."""
    graph = defaultdict(set)
    for user, used in pairs:
        if user != used:
            depth = next(at for at, (a, b) in enumerate(zip(user, used, strict=False), 1) if a != b)
            graph["/".join(user[:depth])].add("/".join(used[:depth]))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_attributes(tree):
    """Those that the code defines, and those that it uses on anything but itself."""
    defined, used = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            if ast.unparse(node.value) not in ("self", "cls", "super()"):
                used.add(node.attr)
            elif isinstance(node.ctx, ast.Store):
                defined.add(node.attr)
    return set(filter(is_private, defined)), set(filter(is_private, used)) - FOREIGN


def intrusions(trees):
    """Uses of a private attribute that only other folders define."""
    found, homes = {module: private_attributes(t) for module, t in trees.items()}, defaultdict(set)
    for module, (defined, _) in found.items():
        for name in defined:
            homes[name].add(module[:-1])
    uses = {(user, name) for user, (_, used) in found.items() for name in used if name in homes}
    return {(user, name) for user, name in uses if user[:-1] not in homes[name]}


def test_every_module_belongs_to_a_layer():
    assert {module[0] for module in TREES} == set(HEIGHTS)


def test_a_layer_imports_only_those_below_it():
    pairs = {(user[0], module_of(name)[0]) for user, name in edges()}
    assert {(a, b) for a, b in pairs if a != b and HEIGHTS[b] >= HEIGHTS[a]} == set()


def test_no_folder_has_a_cycle():
    assert cycle_among((user, module_of(name)) for user, name in edges()) is None


def test_no_package_uses_the_private_names_of_another():
    assert {(user, name) for user, name in edges() if any(map(is_private, name))} == set()
    assert intrusions(TREES) == set()


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                places[node.name].append(module)
    assert {name: modules for name, modules in places.items() if len(modules) > 1} == {}


def test_nothing_imports_a_particular_method():
    used = {module_of(name) for _, name in edges()}
    assert {m for m in used if "methods" in m and m[-1] not in ("method", "__init__")} == set()


@pytest.mark.parametrize(
    ("source", "module"),
    [
        ("import specspmv.tools.cli.tune", "tools/cli/tune"),
        ("from specspmv import methods as m", "methods/__init__"),
        ("from specspmv import tune", "__init__"),
        ("import specspmv", "__init__"),
        ("from ..backends import product", "backends/product"),
        ("from . import values", "ir/values"),
        ("def late():\n    from specspmv.plan import Plan", "plan"),
    ],
)
def test_each_way_to_import_is_seen(source, module):
    assert ["/".join(module_of(name)) for name in imported(ast.parse(source), ["ir"])] == [module]


def test_a_cycle_through_a_subfolder_is_seen():
    down, up = (("a", "top"), ("a", "sub", "one")), (("a", "sub", "two"), ("a", "top"))
    assert cycle_among([down]) is None
    assert set(cycle_among([down, up])) == {"a/top", "a/sub"}


def test_a_private_attribute_of_another_folder_is_seen():
    owner, user = ast.parse("self._kept = 1"), ast.parse("other._kept, scipy._own")
    assert intrusions({("a", "owner"): owner, ("a", "user"): user}) == set()
    assert intrusions({("a", "owner"): owner, ("b", "user"): user}) == {(("b", "user"), "_kept")}
