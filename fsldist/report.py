"""Write one HTML page with the results, figures and settings of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from fsldist.cli.comparing import ComparisonOptions
from fsldist.cli.parsing import parse, run
from fsldist.common.errors import UserError, require
from fsldist.common.messages import show
from fsldist.common.storage import output_file
from fsldist.comparison.contest import Contender

FigureName = Literal["curves", "confused", "gradcam", "reconstruction", "weights", "kept", "tsne", "k"]


@dataclass(frozen=True)
class Options(ComparisonOptions):
    """Write one HTML page with the results, figures and settings of runs. None stands for the runs' own."""

    out: str = "report.html"
    """The page. Its figures and tables also go into a folder beside it, named as it is with -files."""
    figures: tuple[FigureName, ...] = get_args(FigureName)
    """Those to draw, of each run's first seed."""
    replace: bool = False
    """Replace files that no report wrote, or that were changed since. An earlier report's are replaced anyway."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "report", arguments)
    for module in ("matplotlib", "sklearn", "jinja2"):
        require(module, "figures", "A report")
    if not options.out.lower().endswith(".html") or "://" in options.out:
        raise UserError(f"--out must be a local file that ends in .html, unlike {options.out}.")

    from fsldist.figures.outputs import ReportFiles

    out = ReportFiles(output_file(options.out), output_file(f"{options.out[:-5]}-files"))
    if not options.replace:
        out.check()
    experiments = options.experiments()
    contenders = options.contenders(experiments)
    # Runs on different data share a report, though not a table.
    on_data: dict[tuple[object, ...], list[Contender]] = {}
    for contender in contenders:
        sampler = contender.sampler
        key = (sampler.split.fingerprint, contender.seeds[0].input_size, sampler.ways, sampler.queries)
        on_data.setdefault(key, []).append(contender)
    groups = [options.rows(group) for group in on_data.values()]

    from fsldist.comparison.layout import render, tables
    from fsldist.figures.exhibit import Exhibit
    from fsldist.figures.gallery import add_to_tensorboard, as_files, draw
    from fsldist.figures.page import page

    pictures = {}
    files: dict[str, bytes] = {}
    for number, (name, seeds) in enumerate(experiments.items(), start=1):
        drawn = max((c for c in contenders if c.seeds == seeds), key=lambda contender: contender.sampler.shots)
        exhibit = Exhibit(seeds[0], drawn.head, drawn.sampler, options.episodes or seeds[0].test_episodes)
        pictures[name] = draw(exhibit, dict.fromkeys(options.figures))
        of_run = as_files(pictures[name])
        add_to_tensorboard(exhibit, of_run)
        files |= {f"run-{number}/{file}": content for file, content in of_run.items()}
    results = [table for rows in groups for table in tables(rows)]
    files["results.csv"] = render([row for rows in groups for row in rows], "csv").encode()
    files["results.tex"] = "\n\n".join(table.latex() for table in results).encode()
    if not options.replace:
        out.check()  # Again, as drawing takes minutes.
    out.write(page(results, experiments, pictures).encode(errors="backslashreplace"), files)
    show(f"Report: {out.page}\nIts figures and tables: {out.folder}")


if __name__ == "__main__":
    run(main)
