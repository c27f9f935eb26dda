"""HTML pages that need no other file, and run no script. In them a user's text stays text."""

import base64
from pathlib import Path

import jinja2


def rendered(template: str, **values: object) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template).render(values)
