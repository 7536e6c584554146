"""Run Sphinx over the book's pages."""

import io
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.errors import SphinxError
from sphinx.util.console import strip_escape_sequences
from sphinx.util.docutils import docutils_namespace, patch_docutils

Sources = dict[str, str | bytes]  # by path

ASSETS = Path(__file__).with_name("assets")
COPIED = "_copied"  # among the sources, what goes into the site as it is
_TITLE = "Build a Transformer"
# Two thirds of the site's size. MathJax comes in a dozen builds, of which a page loads one.
_UNUSED = [
    *("_sources", "_static/locales", "_static/*.html", "_static/*/*.map"),
    *("_static/mathjax/*.js", "_static/mathjax/sre", "_static/mathjax/output/svg*"),
]
_SETTINGS: dict[str, Any] = {
    "project": _TITLE,
    "extensions": ["myst_nb", "sphinx-mathjax-offline"],
    "exclude_patterns": [COPIED],
    "highlight_language": "none",
    "nitpicky": True,
    "smartquotes_action": "q",  # curl the quotes, and leave -- alone
    "nb_execution_mode": "off",
    "nb_merge_streams": True,
    "myst_enable_extensions": {"dollarmath", "attrs_block"},
    "myst_heading_anchors": 6,
    # MathJax's menu offers speech, whose rules it would fetch from another host.
    "mathjax3_config": {"options": {"enableMenu": False}},
    "html_theme": "sphinx_book_theme",
    "html_title": _TITLE,
    "html_copy_source": False,
    "html_show_copyright": False,
    "html_use_index": False,
    "html_favicon": str(ASSETS / "icon.svg"),
    "html_css_files": ["book.css"],
    "html_js_files": ["answers.js", "book.js"],
    "html_theme_options": {
        "navbar_persistent": [],  # or a second search field has a bar to itself
        "use_download_button": False,
        "use_fullscreen_button": False,
        "toc_title": "On this page",
        "footer_content_items": [],
        "pygments_light_style": "a11y-high-contrast-light",
        "pygments_dark_style": "github-dark",
    },
}


def render(sources: Sources, scratch: Path) -> Path:
    """Return the folder of the site, which is made under `scratch`. Any warning is an error."""
    source, site = scratch.resolve() / "source", scratch / "site"
    (source / COPIED).mkdir(parents=True)
    for name, content in sources.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content.encode() if isinstance(content, str) else content)
    static = [*ASSETS.glob("*.css"), *ASSETS.glob("*.js")]
    settings = _SETTINGS | {
        "html_static_path": [*map(str, static)],
        "html_extra_path": [str(source / COPIED)],
    }
    warnings = io.StringIO()
    try:
        with patch_docutils(), docutils_namespace():
            Sphinx(source, None, site, scratch / "trees", "html", settings, None, warnings).build()
    except SphinxError as error:
        if isinstance(error.__cause__, OSError):  # a full disk, which an extension has met
            raise error.__cause__ from None
        raise
    if said := strip_escape_sequences(warnings.getvalue()).strip():
        said = said.replace(str(source / "_")[:-1], "")
        raise ValueError(f"No book was written. Mend these in the notebooks or the docs:\n{said}")
    for path in [path for pattern in _UNUSED for path in site.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != "tex-chtml.js":
            path.unlink()
    (site / ".nojekyll").touch()  # or GitHub Pages drops the folders that begin with _
    return site
