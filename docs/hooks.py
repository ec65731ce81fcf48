"""MkDocs hooks: the README as the home page, the notebooks, and the API reference."""

from importlib import import_module
from inspect import ismodule
from pathlib import Path

from mkdocs.structure.files import File

import jaxstat

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    public = {name: getattr(jaxstat, name) for name in jaxstat.__all__}
    families = [name for name, value in public.items() if ismodule(value)]
    pages = {
        "index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "]("),
        "api.md": "# Estimators and procedures\n"
        + _entries(value for name, value in public.items() if name not in families),
        "api_pure.md": "# Pure functions\n" + "".join(map(_family, families)),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    for path in ROOT / "CHANGELOG.md", ROOT / "LICENSE", *ROOT.glob("notebooks/*.ipynb"):
        files.append(File.generated(config, str(path.relative_to(ROOT)), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../notebooks/", "](notebooks/")


def _family(name):
    module = import_module(f"jaxstat.{name}")
    exported = (getattr(module, one) for one in module.__all__)
    return f"\n## jaxstat.{name}\n" + _entries(filter(callable, exported), level=3)


def _entries(objects, level=2):
    options = f"    options: {{heading_level: {level}}}\n"
    return "".join(f"\n::: {one.__module__}.{one.__name__}\n{options}" for one in objects)
