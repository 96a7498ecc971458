"""Sphinx's settings. `build.py` gathers the pages."""

project = html_title = "refgraph"
extensions = ["myst_nb", "sphinx.ext.autodoc"]

myst_heading_anchors = 4
highlight_language = "text"
include_patterns = ["*.md", "docs/**", "spec/**", "api/*"]

# The tutorial is run, so that its page shows what each cell prints.
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 300

default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_mock_imports = ["torch"]
add_module_names = False
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 90

html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False
