"""MkDocs hooks: generate the reference pages, and publish repository files that the manual links to."""

import posixpath
import re
from pathlib import Path

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import placelens
from placelens.cli import app

REPOSITORY = Path(__file__).parents[1]
# Repository path -> site path, for files outside docs/.
EXTERNAL_FILES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
    "LICENSE": "LICENSE.txt",
    "examples/embed.sbatch": "examples/embed.sbatch",
    "examples/street_greenery.ipynb": "examples/street_greenery.ipynb",
    "schemas/openapi.json": "schemas/openapi.json",
    "schemas/store.json": "schemas/store.json",
    "schemas/study.json": "schemas/study.json",
}
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add EXTERNAL_FILES to the site."""
    for repository_path, site_path in EXTERNAL_FILES.items():
        files.append(File.generated(config, site_path, abs_src_path=str(REPOSITORY / repository_path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Rewrite the page's links and fill in its generated sections."""
    markdown = rewrite_links(markdown, page.file)
    if page.file.src_uri == "commands.md":
        return markdown + render_command_reference()
    if page.file.src_uri == "python.md":
        return markdown + render_api_reference()
    return markdown


def rewrite_links(markdown: str, file: File) -> str:
    """Convert links that are relative to the repository into links that are relative to the site."""
    source_directory = Path(file.abs_src_path).parent.resolve().relative_to(REPOSITORY.resolve()).as_posix()
    site_directory = posixpath.dirname(file.src_uri) or "."

    def rewrite_link(match: re.Match[str]) -> str:
        repository_path = posixpath.normpath(posixpath.join(source_directory, match[0]))
        site_path = EXTERNAL_FILES.get(repository_path, repository_path.removeprefix("docs/"))
        return posixpath.relpath(site_path, site_directory)

    return RELATIVE_LINK.sub(rewrite_link, markdown)


def render_command_reference() -> str:
    """Return one section for each command, containing its --help text."""
    group = typer.main.get_command(app)
    root_context = group.context_class(group, info_name="placelens", terminal_width=100)
    sections = []
    for name, command in sorted(group.commands.items()):
        if not command.hidden:
            context = command.context_class(command, info_name=name, parent=root_context)
            sections.append(f"\n## {name}\n\n```text\n{command.get_help(context)}\n```\n")
    return "".join(sections)


def render_api_reference() -> str:
    """Return one mkdocstrings directive for each function and class in placelens.__all__."""
    names = sorted(name for name in placelens.__all__ if not name.startswith("_"))
    function_directives = [f"\n::: placelens.{name}\n" for name in names if name[0].islower()]
    class_directives = [f"\n::: placelens.{name}\n" for name in names if name[0].isupper()]
    return "".join(["\n## Functions\n", *function_directives, "\n## Classes\n", *class_directives])
