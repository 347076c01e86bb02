"""Sphinx configuration of the documentation site. Its source directory is the repository root."""

project = "jostle"
root_doc = "docs/site/contents"
include_patterns = ["*.md", "docs/*.md", "docs/site/*.md", "docs/site/*.rst"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
napoleon_use_ivar = True
python_use_unqualified_type_names = True

html_theme = "furo"
html_title = "jostle"
html_show_copyright = False
html_extra_path = ["index.html"]


def drop_generated_docstring(app, kind, name, member, options, lines):
    """Remove the "Alias for field number N" that Python gives each field of a named tuple."""
    if lines and lines[0].startswith("Alias for field number"):
        lines.clear()


def setup(app):
    app.connect("autodoc-process-docstring", drop_generated_docstring)
