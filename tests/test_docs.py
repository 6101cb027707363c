import inspect
import re
import runpy
import shutil
from pathlib import Path

import pytest
from robots import write_lerobot
from videos import write_video

import torchvid as tv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = ROOT / "docs/recipes.md"  # test_recipes.py runs these
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the manual's code may take for granted."""
    folder = tmp_path_factory.mktemp("manual")
    write_video(folder / "a.mp4", 300, height=240, width=320)
    labels = {f"{name}/{n}.mp4": label for label, name in enumerate(["run", "walk"]) for n in range(4)}
    for first, name in enumerate(labels):
        write_video(folder / "data" / name, first=first)
    (folder / "train.txt").write_text("".join(f"{name} {label}\n" for name, label in labels.items()))
    write_lerobot(folder / "pick", depth={})
    return folder


def code_of(page):
    """The Python blocks, each on the line that it has in the page."""
    text, code = page.read_text(), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page) and page != RECIPES], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "scratch"))
    script = tmp_path / f"{page.name}.py"
    script.write_text(code_of(page))
    runpy.run_path(str(script), run_name="__main__")


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def leads_somewhere(target, anchor):
    """Whether the file exists and, if there is an anchor, has a heading to which GitHub gives it."""
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def links_of(page):
    """The file and the anchor of each link that stays within the project."""
    text = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = [link.partition("#") for link in re.findall(r"\]\(([^)]*)\)", text) if "://" not in link]
    return [((page.parent / name).resolve() if name else page, anchor) for name, _, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    assert [link for link in links_of(page) if not leads_somewhere(*link)] == []


def test_the_pages_that_the_source_names_exist():
    sources = [path for path in ROOT.glob("torchvid/**/*") if path.suffix in (".py", ".h", ".cpp", ".cu")]
    text = "".join(path.read_text() for path in [ROOT / "setup.py", *sources])
    named = re.findall(r"\b(docs/[\w-]+\.md)(?:#([\w-]+))?", text)
    assert named and [(name, anchor) for name, anchor in named if not leads_somewhere(ROOT / name, anchor)] == []


def test_the_readme_leads_to_every_page_and_the_recipes_to_every_example():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links_of(ROOT / "README.md")}
    examples = {path.resolve() for path in ROOT.glob("examples/*.py") if "__main__" in path.read_text()}
    assert examples <= {target for target, _ in links_of(RECIPES)}


def test_the_api_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/write_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == generated, "docs/api.md is stale. Run: python docs/write_api.py"


def test_the_api_reference_has_every_public_name():
    headings = re.findall(r"^### .*?(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    names = {name for module in (tv, tv.annotations, tv.tools) for name in module.__all__}
    missing = names - {*headings, "datapipes", "samplers", "transforms"}
    assert not missing, "Add these to SECTIONS in docs/write_api.py"


def public_things(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from public_things(thing)
        if inspect.isclass(thing):
            members = [member for member in vars(thing) if not member.startswith("_")]
            yield from ((f"{name}.{member}", getattr(thing, member)) for member in members)
        yield name, thing


def is_documented(thing):
    if inspect.isclass(thing):  # a dataclass or a named tuple makes up a docstring from its fields
        return thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")
    return inspect.getdoc(thing)


def test_every_public_name_has_a_docstring():
    things = dict([*public_things(tv), *public_things(tv.annotations)])
    assert {"Loader.stats", "RandomIndexClips", "VideoDecoder.get_frames_at"} <= things.keys()
    can_have_one = (inspect.ismodule, inspect.isclass, inspect.isroutine, lambda thing: isinstance(thing, property))
    lacking = [
        name for name, thing in things.items() if not is_documented(thing) and any(f(thing) for f in can_have_one)
    ]
    assert lacking == []
