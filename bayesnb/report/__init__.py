"""The page that `bayesnb compare --report` writes. It serves the command line, and is not public."""

from bayesnb.report.sections import render_report

__all__ = ["render_report"]
