"""Writes docs/api.md from the signatures and docstrings of torchvid's public names: python docs/write_api.py

Annotations and docstrings are read from the source text, because what Python and torch make of them at run time differs
between their versions.
"""

import ast
import functools
import inspect
import itertools
import pkgutil
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torchvid as tv
from torchvid import limits

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

`python docs/write_api.py` generates this page from the source, so edit the docstrings and not the page. `tv` stands for
`torchvid`, and `pipe` for a pipeline. The [glossary](glossary.md) defines the terms."""

# The heading of each section, the page that explains it, and its names. `module.*` is all that a module exports.
SECTIONS = [
    (
        "Pipelines",
        "pipelines.md",
        "videos pipe.sample_clips pipe.sample_thumbnails pipe.sample_audio pipe.transform_clips pipe.map pipe.batch "
        "pipe.bucket_clips pipe.decode_clips pipe.set_epoch Loader decode batches.DecodeOptions Clip Bucket "
        "empty_cache",
    ),
    ("Samplers", "samplers.md", "samplers.* timeline.Timeline"),
    ("Transforms", "transforms.md", "transforms.*"),
    (
        "Reading datasets",
        "datasets.md",
        "read_list read_csv read_folder read_tars read_parquet read_jsonl read_rawframes read_lerobot "
        "annotations.lerobot.rows.RobotRows read_kinetics read_ucf101 read_ssv2 annotations.read_dataset "
        "annotations.copy_annotations",
    ),
    ("Rows", "rows.md", "Rows concat probe_rows datasets.metadata.RowsMetadata windows"),
    ("Sources", "storage.md", "ImageSequence TarMember sources.open_source"),
    (
        "One file",
        "one-video.md",
        "VideoDecoder Frame FrameBatch thumbnails probe VideoMetadata AudioDecoder AudioSamples AudioMetadata",
    ),
    ("Hugging Face", "hugging-face.md", "hf.*"),
    (
        "Tools",
        "command-line.md",
        "check tools.CheckReport tools.BadVideo preview contact_sheet bench tools.BenchReport tools.Speed "
        "tools.Gain prepare tools.PrepareReport tools.Spread",
    ),
    (
        "Errors",
        "files.md#errors",
        "VideoError MissingVideoError NotAVideoError NoVideoStreamError NoAudioStreamError DamagedVideoError "
        "TruncatedVideoError ChangedVideoError VideoLimitError SamplingError StorageError AnnotationError",
    ),
]
# Exported for torchvid's other packages, or only for annotations.
INTERNAL = {"samplers.Policy", "samplers.Sampler", "transforms.Box", "transforms.Transform", "transforms.adopt"}
# Users get these from torchvid and do not construct them, so they are shown by their fields alone.
RESULTS = re.compile(
    r".*(Metadata|Report|BadVideo|Speed|Gain|Spread|RobotRows|Frame|FrameBatch|AudioSamples|Framing|Error)"
)
# A pattern for the members that a class shows. Without one, a result shows them all, and any other class none.
MEMBERS = {
    "AudioDecoder": ".*",
    "BadVideo": "video|error|cause",
    "BucketClips": "counts",
    "Framing": "box|size|flip",
    "Loader": "stats|set_epoch|state_dict|load_state_dict",
    "RandAugment": "from_timm",
    "Rows": "classes|fields|metadata|column|weights",
    "RowsMetadata": "(?!joined).*",
    "Selection": ".*",
    "Spread": "min|median|max",
    "Timeline": "pts|end|keyframes|begin|duration|fps|playing_at|nearest|window",
    "TrainerMixin": "evaluated_rows",
    "VideoDecoder": ".*",
}
# Arguments that only torchvid's stages pass.
INTERNAL_ARGUMENTS = {"Clip": {"is_squeezed", "seed", "stages", "audio"}}
# Users meet these classes without importing them, so their modules are no part of the interface.
UNEXPORTED = {"batches.DecodeOptions", "annotations.lerobot.rows.RobotRows", "datasets.metadata.RowsMetadata"}
WIDTH = 100


@functools.cache
def module_node(name: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[name]))


def node_of(thing: Any) -> Any:
    """The definition of a class or function. Of several overloads it is the last, which is the implementation."""
    node: Any = module_node(thing.__module__)
    for name in thing.__qualname__.split("."):
        *_, node = (each for each in node.body if getattr(each, "name", None) == name)
    return node


def own_classes(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.startswith("torchvid.")]


def annotation_text(node: ast.expr | None) -> str:
    if node is None:
        return ""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ast.unparse(node)


def attributes(body: list[ast.stmt]) -> Iterator[tuple[str, str, str]]:
    """The name, annotation and docstring of each variable in a body that has an annotation or a docstring."""
    for statement, following in itertools.pairwise([*body, None]):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            is_documented = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            doc = inspect.cleandoc(following.value.value) if is_documented else ""
            annotation = annotation_text(getattr(statement, "annotation", None))
            if doc or annotation:
                yield ast.unparse(target).removeprefix("self."), annotation, doc


def constructor_annotations(cls: type) -> dict[str, str] | None:
    """Those of the nearest ``__init__`` in the source, or else of the fields. None if torchvid defines neither."""
    fields: dict[str, str] = {}
    for base in own_classes(cls):
        body = node_of(base).body
        for method in body:
            if getattr(method, "name", None) == "__init__":
                return argument_annotations(method)
        fields = {name: annotation for name, annotation, _ in attributes(body)} | fields
    return fields if hasattr(cls, "__dataclass_fields__") or hasattr(cls, "_fields") else None


def argument_annotations(function: ast.FunctionDef) -> dict[str, str]:
    return {arg.arg: annotation_text(arg.annotation) for arg in ast.walk(function.args) if isinstance(arg, ast.arg)}


def signature(name: str, thing: Any) -> str:
    """A code block with the call, or nothing for a class whose constructor is not torchvid's."""
    if inspect.isclass(thing):
        annotations, result = constructor_annotations(thing), ""
        if annotations is None:
            return ""
        parameters = list(
            inspect.signature(thing.__new__ if issubclass(thing, tuple) else thing.__init__).parameters.values()
        )[1:]
    else:
        node = node_of(thing)
        annotations, result = argument_annotations(node), f" -> {annotation_text(node.returns)}"
        parameters = [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]
    if name.startswith("pipe.") and inspect.isclass(thing):
        parameters = parameters[1:]  # The stage's input is the pipeline on which the method is called.
    parts: list[str] = []
    for each in parameters:
        if each.name in INTERNAL_ARGUMENTS.get(name, ()):
            continue
        if each.kind is each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else f" = {getattr(each.default, '__name__', repr(each.default))}"
        parts.append(f"{stars}{each.name}: {annotations[each.name]}{default}")
    call = f"{name}({', '.join(parts)}){result}"
    if len(call) > WIDTH:
        call = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return "```py\n" + call.replace("'", '"') + "\n```"


def markdown(doc: str | None) -> str:
    """A docstring, with sections such as ``Args:`` turned into lists."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2])
        if title not in ("Args", "Attributes", "Raises"):
            return f"{title}:\n\n{match[2]}" if title.startswith("Example") else f"{title}: {body}"
        items = re.sub(r"^(\S+?):", r"- `\1`:", re.sub(r"^ +", "  ", body, flags=re.MULTILINE), flags=re.MULTILINE)
        return items if title == "Args" else f"{title}:\n\n{items}"

    text = re.sub(r"^(\w+):\n((?:    .*\n?)+)", section, doc or "", flags=re.MULTILINE)
    return text.replace("``", "`").strip()


def list_item(name: str, annotation: str, doc: str) -> str:
    kind = f" (`{annotation}`)" if annotation else ""
    return f"- `{name}`{kind}" + (": " + textwrap.indent(markdown(doc), "  ").lstrip() if doc else "")


def members(cls: type, pattern: str) -> Iterator[str]:
    """A list of the class's attributes and properties, and then a block for each method."""
    variables: dict[str, str] = {}
    methods: dict[str, str] = {}
    for statement in (body := node_of(cls).body):
        if not isinstance(statement, ast.FunctionDef):
            continue
        name, doc = statement.name, ast.get_docstring(statement) or ""
        if name == "__init__":
            variables |= {each[0]: list_item(*each) for each in attributes(statement.body) if each[2]}
        elif any(ast.unparse(each).endswith("property") for each in statement.decorator_list):
            variables[name] = list_item(name, annotation_text(statement.returns), doc)
        elif not name.startswith("_"):
            methods[name] = f"{signature(f'{cls.__name__}.{name}', getattr(cls, name))}\n\n{markdown(doc)}"
    variables = {each[0]: list_item(*each) for each in attributes(body)} | variables
    is_shown = re.compile(f"(?!_)({pattern})").fullmatch
    if listed := [item for name, item in variables.items() if is_shown(name)]:
        yield "\n".join(["Attributes:", "", *listed])
    yield from (block for name, block in methods.items() if is_shown(name))


def resolve(name: str) -> Any:
    if not name.startswith("pipe."):
        return pkgutil.resolve_name(f"torchvid.{name}")
    method = name.removeprefix("pipe.")
    return getattr(tv.videos, method, None) or getattr(tv.datapipes, method.title().replace("_", ""))


def heading(name: str) -> str:
    if name in UNEXPORTED:
        return name.rpartition(".")[2]
    if name.startswith("pipe."):
        return name
    return f"torchvid.{name}" if "." in name else f"tv.{name}"


def entry(name: str) -> Iterator[str]:
    thing = resolve(name)
    is_result = inspect.isclass(thing) and RESULTS.fullmatch(thing.__name__)
    yield f"### {heading(name)}"
    if not is_result:
        yield signature(name if name.startswith("pipe.") else name.rpartition(".")[2], thing)
    yield markdown(ast.get_docstring(node_of(thing)))
    if not inspect.isclass(thing):
        return
    if name.startswith("pipe."):
        yield f"The stage's class is `torchvid.datapipes.{thing.__name__}`, whose first argument is `datapipe`."
    if issubclass(thing, Exception):
        yield f"A subclass of {' and '.join(f'`{base.__name__}`' for base in thing.__bases__)}."
    yield from members(thing, MEMBERS.get(thing.__name__, ".*" if is_result else ""))


def expand(names: str) -> Iterator[str]:
    for name in names.split():
        if name.endswith(".*"):
            exported = (name.replace("*", each) for each in resolve(name.removesuffix(".*")).__all__)
            yield from (each for each in exported if each not in INTERNAL)
        else:
            yield name


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    titles = [*(title for title, _, _ in SECTIONS), "Limits"]
    yield "\n".join(f"- [{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    for title, guide, names in SECTIONS:
        yield f"## {title}\n\nThe guide is [{guide.partition('#')[0]}]({guide})."
        for name in expand(names):
            yield from entry(name)
    yield "## Limits\n\nThese are constants in `torchvid.limits`."
    constants = attributes(module_node(limits.__name__).body)
    yield "\n".join(list_item(f"{name} = {getattr(limits, name)!r}", "", doc) for name, _, doc in constants)


def page() -> str:
    return "\n\n".join(filter(None, blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
