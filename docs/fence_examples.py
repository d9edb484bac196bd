"""Shows the examples that end docstrings as code. Markdown would take their `>>>` for quotations."""

import re

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?ms)^>>> .*", r"```pycon\n\g<0>\n```", obj.docstring.value)
