"""The manual, followed literally: each page in a folder that holds photos, masks and out.zarr."""

import doctest
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import cosal_dask as cd
from cosal_dask.cli import build_parser, main
from cosal_dask.demo.scenes import write_collection
from scripts import write_api

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def steps(page):
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            yield text
        elif language == "sh":
            yield from commands(text)


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cosal ")]


def pages(keep=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(keep, PAGES)), ids=lambda page: page.name)


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collection")
    write_collection(folder / "photos", folder / "masks")
    cd.run(folder / "photos", folder / "out.zarr", progress=False)
    return folder


@pages(lambda page: any(steps(page)))
def test_examples_run(page, collection, tmp_path, monkeypatch):
    shutil.copytree(collection, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for step in steps(page):
        if isinstance(step, str):
            exec(compile(step, page.name, "exec"), names)
        else:
            assert main(step) == 0, step


@pages()
def test_commands_that_cannot_run_here_parse(page):
    for _, text in BLOCK.findall(page.read_text()):
        for command in commands(text):
            assert build_parser().parse_args(command).execute


@pages()
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_docstring_examples_run(collection, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(collection, tmp_path / "here"))
    files = [path for path in (ROOT / "cosal_dask").rglob("*.py") if ">>> " in path.read_text()]
    assert files
    for path in files:
        module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        assert doctest.testmod(module, extraglobs={"cd": cd}).failed == 0


def test_every_public_function_is_documented_in_full():
    for function in filter(inspect.isfunction, write_api.public().values()):
        text = inspect.getdoc(function)
        assert "\nReturns\n" in text and ">>> " in text
        listed = re.findall(r"^\S.*", text.partition("Parameters")[2].partition("Returns")[0], re.M)
        names = set(re.findall(r"\w+", " ".join(line.partition(":")[0] for line in listed)))
        mentioned = names | set(re.findall(r"`(\w+)`", text))
        assert inspect.signature(function).parameters.keys() <= mentioned


def test_the_api_reference_is_up_to_date():
    assert (ROOT / "docs/api.md").read_text() == write_api.reference()


def test_a_type_checker_sees_the_api(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import cosal_dask as cd\n"
        "result: cd.Result = cd.detect([], size=224)\n"
        "store: cd.Store = cd.open_store('out.zarr')\n"
        "cd.run('photos', 'out.zarr', prun=True)\n"
        "cd.detect([], size='large')\n"
    )
    found = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, capture_output=True)
    assert re.findall(r"script.py:(\d): error", found.stdout.decode()) == ["4", "5"]
