"""One HTML page that shows how a kernel was made. These modules work out the data, and `static/` draws it."""

from tileroller.explorer.dot import graphviz
from tileroller.explorer.page import page
from tileroller.explorer.subject import Subject, examine, examine_file

__all__ = ["Subject", "examine", "examine_file", "graphviz", "page"]
