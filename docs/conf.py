"""Build with: sphinx-build -W docs docs/_build"""

from importlib.metadata import version as installed_version

project = "spatialising"
author = copyright = "The spatialising developers"
release = installed_version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "jupyter_execute", "_templates", "**/.ipynb_checkpoints"]
html_theme = "furo"
html_title = project

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks are stored with their outputs; the tests run them

default_role = "literal"
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_custom_sections = ["Returns"]  # prose, as in scanpy, and not a list of types
napoleon_use_param = False  # parameters that share a description get it once

# These would overwrite the pages of `fit` and `design` where file names ignore case.
autosummary_filename_map = {
    f"{project}.{name}": f"{project}.{name}-class" for name in ("model.Fit", "sim.Design")
}
