"""Sphinx settings. Build with ``sphinx-build -W doc doc/_build``."""

from sphinx_gallery.sorting import ExplicitOrder

import sparse_gp_sklearn

project = "sparse_gp_sklearn"
release = sparse_gp_sklearn.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
# Quotes in parameter types are Python's.
smartquotes = False

autodoc_default_options = {"member-order": "bysource"}
autodoc_typehints = "none"
numpydoc_show_class_members = False

first_examples = ["quick_start.py", "plot_prices.py", "plot_kriging.py", "plot_forecast.py"]
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    # The other scripts start processes, so they are shown and not run.
    "filename_pattern": r"(plot_\w+|quick_start)\.py",
    "within_subsection_order": ExplicitOrder([*first_examples, "*", "dask_cluster.py"]),
    "abort_on_example_error": True,
    "capture_repr": (),
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_show_sourcelink = False
html_theme_options = {
    "footer_start": [],
    "footer_end": [],
    # Elsewhere the room goes to formulas and code.
    "secondary_sidebar_items": {"generated/*": ["page-toc"]},
    "show_toc_level": 2,
}


def skip_inherited(app, what, name, member, skip, options):
    """Leave scikit-learn's own methods to its manual, which their docstrings link into."""
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or module.startswith("sklearn.") or name.endswith("_request")


def escape_shapes(app, what, name, member, options, lines):
    """In a shape such as ``(n_features_in_,)`` the trailing underscore would make a link."""
    lines[:] = [line.replace("(n_features_in_,", r"(n_features_in\_,") for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_shapes)
    app.connect("autodoc-skip-member", skip_inherited)
