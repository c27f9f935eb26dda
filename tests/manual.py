import re
from pathlib import Path

from tests.helpers import write_files


def write_examples(folder):
    """The files that the page on extending shows."""
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    return write_files(folder, dict(re.findall(r"```python\n# (fsldist_\w+/\w+\.py)\n(.*?)```", page, re.DOTALL)))
