"""A hook for MkDocs. A page may link to a file of the repository, such as an example; the site then gets a copy."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[1]
_COPIES = "repository"
_UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#]+(?=\))")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked = {
        _outside_docs(page, target)
        for page in files.documentation_pages()
        for target in _UPWARD_LINK.findall(page.content_string)
    }
    for path in linked:
        if path and (_ROOT / path).is_file():  # MkDocs itself reports a link to any other
            files.append(File.generated(config, f"{_COPIES}/{path}", abs_src_path=str(_ROOT / path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def to_the_copy(target: re.Match[str]) -> str:
        if path := _outside_docs(page.file, target[0]):
            return "../" * page.file.src_uri.count("/") + f"{_COPIES}/{path}"
        return target[0]

    return _UPWARD_LINK.sub(to_the_copy, markdown)


def _outside_docs(page: File, target: str) -> str | None:
    """The target's path in the repository, unless it is in docs/."""
    path = posixpath.normpath(posixpath.join("docs", posixpath.dirname(page.src_uri), target))
    if path.startswith("docs/"):
        return None
    return path
