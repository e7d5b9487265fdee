"""Figures and pages. They need the `plot` extra."""

from plumbfit.errors import import_extra

import_extra("plotly", "plot")
import_extra("jinja2", "plot")
