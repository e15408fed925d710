"""The package's structure, read from its source: layers, cycles, names, types and docstrings."""

import ast
import inspect
import re
from collections import Counter, defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import bayesaq as aq

ROOT = Path(aq.__file__).parent

#: From the bottom up. A package may import only those in earlier layers.
LAYERS = [
    {"errors", "metrics"},
    {"algebra", "runtime"},
    {"geography", "priors"},
    {"data", "factors", "families", "simulate"},
    {"agencies", "plots", "programs", "storage"},
    {"averaging", "gis", "inference", "latent", "mesh", "terms"},
    {"engines", "estimators"},
    {"adaptation", "prediction"},
    {"model"},
    {"exploration", "pymc", "validation"},
    {"ensembles", "exposures", "landuse", "preferential"},
    {"health", "siting"},
    {"__init__"},
    {"study"},
    {"cli"},
    {"__main__"},
]


@cache
def sources():
    """The text of each module, by its dotted name. A package's name ends in ``.__init__``."""
    return {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path.read_text("utf-8")
        for path in sorted(ROOT.rglob("*.py"))
    }


@cache
def nodes(text):
    return list(ast.walk(ast.parse(text)))


def imported_names(module, text):
    """The full dotted name of everything that a module imports, wherever the statement is."""
    for node in nodes(text):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = module.split(".")[: -node.level] if node.level else []
            origin = ".".join(filter(None, [*parents, node.module]))
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def home_of(name, modules):
    """The module that a dotted name is, or else the one that holds it. None if it is not ours."""
    for candidate in (name, name.rpartition(".")[0]):
        for module in (candidate, f"{candidate}.__init__"):
            if module in modules:
                return module
    return None


def import_graph(texts):
    """For each module, the others that it imports.

    The top ``__init__`` is the public face: it loads names only on request, so it counts as
    importing nothing. Modules may take its version, and any other name is an import of it.
    """
    graph = {}
    for module, text in texts.items():
        names = set(imported_names(module, text)) - {"bayesaq.__version__"}
        graph[module] = {home_of(name, texts) for name in names} - {None, module}
    return graph | {"bayesaq.__init__": set()}


def package_of(module):
    return module.split(".")[1]


def subpackage_of(module):
    """A folder such as ``bayesaq.engines.panel``, or else the module itself."""
    return ".".join(module.split(".")[:3])


def merged(graph, group_of):
    """The graph between groups of modules."""
    groups = defaultdict(set)
    for module, imports in graph.items():
        groups[group_of(module)] |= set(map(group_of, imports)) - {group_of(module)}
    return groups


def a_cycle(graph):
    """The members of one cycle, or none."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def upward_imports(graph, layers):
    rank = {package: level for level, layer in enumerate(layers) for package in layer}
    return [
        f"{module} imports {other}"
        for module, imports in graph.items()
        for other in sorted(imports)
        if package_of(other) != package_of(module)
        and rank[package_of(other)] >= rank[package_of(module)]
    ]


def made_up(**texts):
    """A small package, in which ``low_a="..."`` is the text of ``bayesaq/low/a.py``."""
    empty = ["__init__", "low.__init__", "low.a", "low.b", "high.__init__", "high.c", "high.d"]
    given = {name.replace("_", "."): text for name, text in texts.items()}
    return {f"bayesaq.{name}": given.get(name, "") for name in empty}


@pytest.mark.parametrize(
    ("statement", "imported"),
    [
        ("from bayesaq.high.c import thing", "high.c"),
        ("from bayesaq.high.c import *", "high.c"),
        ("from bayesaq.high import c", "high.c"),
        ("from bayesaq.high import thing", "high.__init__"),
        ("from bayesaq import high", "high.__init__"),
        ("from bayesaq import Model", "__init__"),
        ("import bayesaq as aq", "__init__"),
        ("import bayesaq.high", "high.__init__"),
        ("import numpy, bayesaq.high.c as c", "high.c"),
        ("from ..high import c", "high.c"),
        ("from .. import high", "high.__init__"),
        ("def late():\n    from bayesaq.high.c import thing", "high.c"),
        ("if TYPE_CHECKING:\n    from bayesaq.high.c import Thing", "high.c"),
    ],
)
def test_the_detector_sees_each_form_of_import(statement, imported):
    graph = import_graph(made_up(low_a=statement, high_d="from bayesaq.low import b"))
    found = upward_imports(graph, [{"low"}, {"high"}, {"__init__"}])
    assert found == [f"bayesaq.low.a imports bayesaq.{imported}"]


def test_the_detector_sees_a_cycle_of_modules():
    one_way = {"low_a": "from bayesaq.low.b import thing"}
    assert a_cycle(import_graph(made_up(**one_way))) == []
    graph = import_graph(made_up(**one_way, low_b="def late():\n    from . import a"))
    assert set(a_cycle(graph)) == {"bayesaq.low.a", "bayesaq.low.b"}


def test_the_detector_sees_a_cycle_of_packages_whose_modules_have_none():
    graph = import_graph(made_up(low_a="import bayesaq.high.c", high_d="import bayesaq.low.b"))
    assert a_cycle(graph) == []
    assert set(a_cycle(merged(graph, package_of))) == {"low", "high"}


def test_imports_point_down_the_layers():
    graph = import_graph(sources())
    assert set().union(*LAYERS) == set(map(package_of, graph))
    assert upward_imports(graph, LAYERS) == []


def test_no_modules_or_packages_import_each_other():
    graph = import_graph(sources())
    assert a_cycle(graph) == []
    assert a_cycle(merged(graph, subpackage_of)) == []
    assert a_cycle(merged(graph, package_of)) == []


def test_no_folder_has_over_20_files():
    sizes = Counter(path.parent for path in ROOT.rglob("*.py"))
    assert {folder.name: size for folder, size in sizes.items() if size > 20} == {}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, text in sources().items():
        for node in nodes(text):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_any_is_on_under_300_lines():
    lines = [line for text in sources().values() for line in text.splitlines()]
    assert sum(bool(re.search(r"\bAny\b", line)) for line in lines) < 300


def test_no_engine_knows_a_model_a_fit_or_a_particular_factor():
    graph = import_graph(sources())
    engines = [module for module in graph if package_of(module) == "engines"]
    assert engines
    for module in engines:
        assert not set(map(package_of, graph[module])) & {"model", "estimators"}, module
        factors = {other for other in graph[module] if package_of(other) == "factors"}
        assert factors <= {"bayesaq.factors.base"}, module
        attributes = [x.attr for x in nodes(sources()[module]) if isinstance(x, ast.Attribute)]
        assert "keyword" not in attributes, module


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def public_callables():
    """Every public function and class, and the public methods of those classes, by name."""
    found = {}
    for suffix in ("", ".ensembles", ".gis", ".pymc", ".simulate", ".terms"):
        module = import_module(f"bayesaq{suffix}")
        own = [k for k, x in vars(module).items() if inspect.getmodule(x) is module and k[0] != "_"]
        for name in getattr(module, "__all__", own):
            member = getattr(module, name)
            found[f"{module.__name__}.{name}"] = member
            if inspect.isclass(member):
                methods = inspect.getmembers(member, is_method)
                found |= {x.__qualname__: x for k, x in methods if k[0] != "_"}
    return {
        name: member
        for name, member in found.items()
        if callable(member) and (member.__module__ or "").startswith("bayesaq")
    }


def undocumented_parameters(member):
    """The parameters that its docstring does not name."""
    if inspect.isclass(member) and issubclass(member, BaseException):
        return []
    text = inspect.getdoc(member) or ""
    if text.startswith(f"{member.__name__}("):  # A dataclass without one gets its signature.
        text = ""
    words = set(re.findall(r"\w+", text)) | {"self"}
    parameters = inspect.signature(member).parameters
    return [name for name in parameters if name not in words and not name.startswith("_")]


def test_the_detector_sees_an_undocumented_parameter():
    def scaled(values, factor, **options):
        """Multiply the values by some factors."""

    assert undocumented_parameters(scaled) == ["factor", "options"]


def test_public_docstrings_name_every_parameter():
    members = public_callables()
    assert {"bayesaq.Model", "bayesaq.terms.matern", "Predictor.predict"} <= set(members)
    missing = {name: undocumented_parameters(member) for name, member in members.items()}
    assert {name: parameters for name, parameters in missing.items() if parameters} == {}
