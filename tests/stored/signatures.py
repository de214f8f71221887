"""The parameters of every public function, class and method."""

import inspect
import json

import skautkc


def parameters(function):
    """Each parameter's name, kind and default, in their order."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def _is_our_method(member):
    return inspect.isroutine(member) and str(getattr(member, "__module__", "")).startswith(
        "skautkc"
    )


def public_names():
    """Maps each name to its parameters, or to None if it takes none of its own."""
    modules = [getattr(skautkc, name) for name in dir(skautkc)]
    names = {}
    for module in filter(inspect.ismodule, [skautkc, *modules]):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            is_exception = inspect.isclass(value) and issubclass(value, Exception)
            names[path] = parameters(value) if callable(value) and not is_exception else None
            if inspect.isclass(value) and module is not skautkc:
                for attribute, member in inspect.getmembers(value):
                    if not attribute.startswith("_") and _is_our_method(member):
                        names[f"{path}.{attribute}"] = parameters(member)
    return names


def write(path):
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in public_names().items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
