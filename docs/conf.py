"""Sphinx's settings, for `make site`."""

project = html_title = "fsldist"
extensions = ["myst_nb"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
nb_execution_mode = "off"  # The tests run the notebook.
