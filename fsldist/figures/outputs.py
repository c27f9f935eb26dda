"""Writing reports and figures, and replacing only what an earlier one wrote. A user's file cannot be made again."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fsldist.common.errors import UserError, listing
from fsldist.common.storage import replacing

STUDY_MARK = "Drawn by fsldist study"
"""In the metadata of a study's figure."""
INDEX = ".written.json"
_FIGURE_FILE = r"run-\d+/(curves|confused|gradcam|reconstruction|weights|kept|tsne|k)\.(png|pdf|csv|tex)"
_REPORT_FILE = re.compile(
    rf"results\.(csv|tex)|curves\.(png|pdf)|score/(accuracy|recalls|confused|calibration|wrong)\.csv|{_FIGURE_FILE}"
)
_PAGE_START = re.compile(rb"\s*<!doctype html>.{0,400}<title>fsldist report: ", re.DOTALL)


def _refuse(paths: list[Path], command: str) -> UserError:
    return UserError(
        f"`fsldist {command}` did not write these, or they were changed since:{listing(paths)}\n"
        "Choose another name, or pass --replace to lose them."
    )


def check_figure(path: Path) -> None:
    if path.exists() and STUDY_MARK.encode() not in path.read_bytes():
        raise _refuse([path], "study")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class ReportFiles:
    """A page, and the folder beside it. An index in the folder has the hash of all that a report wrote."""

    page: Path
    folder: Path

    def check(self) -> None:
        index = self._index()
        if foreign := [path for name, path in self._present().items() if not self._is_ours(name, path, index)]:
            raise _refuse(foreign, "report")

    def write(self, page: bytes, files: Mapping[str, bytes]) -> None:
        """files: by their path in the folder. Those of an earlier report that are not among them are removed."""
        contents, present = {**files, "": page}, self._present()
        new = {name: [_digest(content)] for name, content in contents.items()}
        old = {name: [_digest(path.read_bytes())] for name, path in present.items()}
        # Both count until all is written, so that an interrupted report can be run again.
        self._write_index({name: old.get(name, []) + new.get(name, []) for name in old | new})
        for name in present.keys() - contents.keys():
            present[name].unlink()
            with suppress(OSError):  # It holds more.
                present[name].parent.rmdir()
        for name, content in contents.items():
            with replacing(self.folder / name if name else self.page) as file:
                file.write(content)
        self._write_index(new)

    def _present(self) -> dict[str, Path]:
        """The files that a report would replace or remove, by their name in the index. The page's is empty."""
        inside = {
            str(path.relative_to(self.folder)): path for depth in ("*", "*/*") for path in self.folder.glob(depth)
        }
        present = {name: path for name, path in inside.items() if _REPORT_FILE.fullmatch(name)}
        return present | {"": self.page} if self.page.exists() else present

    def _is_ours(self, name: str, path: Path, index: dict[str, list[str]] | None) -> bool:
        if index is None:  # It is an older report's, or the page was copied without its folder.
            return self.page.is_file() and bool(_PAGE_START.match(self.page.read_bytes()))
        return _digest(path.read_bytes()) in index.get(name, [])

    def _index(self) -> dict[str, list[str]] | None:
        try:
            return dict(json.loads((self.folder / INDEX).read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def _write_index(self, index: dict[str, list[str]]) -> None:
        with replacing(self.folder / INDEX) as file:
            file.write(json.dumps(index, indent=1).encode())
