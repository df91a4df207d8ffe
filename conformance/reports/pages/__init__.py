"""Self-contained pages. Data reaches them as JSON, and their scripts only ever set text."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib import resources
from typing import Any


def render(page: str, data: Any, parts: Sequence[str] = ()) -> str:
    """`parts` are drawings that pages share. A page or a part may have a style sheet of its own."""

    def joined(names: Sequence[str], suffix: str) -> str:
        files = [resources.files(__name__).joinpath(name + suffix) for name in names]
        return "".join(file.read_text(encoding="utf-8") for file in files if file.is_file())

    sources = ["page", *parts, page]
    inert = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>tosapy {page}</title>
<style>
{joined(sources, ".css")}</style>
</head>
<body>
{joined([page], ".html")}
<noscript>This page needs JavaScript to draw its data.</noscript>
<script id="data" type="application/json">{inert}</script>
<script>
{joined(sources, ".js")}</script>
</body>
</html>
"""
