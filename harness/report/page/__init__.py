"""Renders a leaderboard as one self-contained HTML page."""

import base64
from pathlib import Path

from pydantic_core import to_json

from harness.leaderboard.reading import Leaderboard
from harness.report.page.data import page_data
from harness.report.page.evidence import Evidence, packed


def as_html(leaderboard: Leaderboard, evidence: Evidence) -> bytes:
    # Imported here because the other forms of the leaderboard need neither.
    import jinja2
    from plotly.offline import get_plotlyjs

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    # The standard library takes several times as long to write a large board's numbers.
    environment.policies["json.dumps_function"] = lambda value, **_: to_json(
        value, inf_nan_mode="null"
    ).decode()
    parts = environment.get_template("page.html").generate(
        data=page_data(leaderboard, evidence),
        modules=_import_map(),
        plotly=packed(get_plotlyjs()),
        chunks=evidence.chunks(),
    )
    # As one string, a few symbols in the styles would double the size of all the evidence.
    return b"".join(each.encode() for each in parts)


def _import_map() -> dict[str, dict[str, str]]:
    """The page is one file, so each module's address holds its text."""
    scripts = sorted(Path(__file__).with_name("scripts").glob("*.js"))
    texts = {f"page/{each.name}": base64.b64encode(each.read_bytes()).decode() for each in scripts}
    return {"imports": {name: f"data:text/javascript;base64,{text}" for name, text in texts.items()}}
