"""Self-contained pages. Data reaches them as JSON, and their scripts only ever set text."""

from __future__ import annotations

import json
from importlib import resources
from typing import Any


def render(page: str, data: Any) -> str:
    def part(name: str) -> str:
        return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")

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
{part("page.css")}</style>
</head>
<body>
{part(f"{page}.html")}
<noscript>This page needs JavaScript to draw its data.</noscript>
<script id="data" type="application/json">{inert}</script>
<script>
{part("page.js")}
{part(f"{page}.js")}</script>
</body>
</html>
"""
