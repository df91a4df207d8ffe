"""A graph whose ports go by their other names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..spec.layout import Document
from .graph import Graph, build_graph


def with_port_names(graph: Graph, names: Iterable[str]) -> Graph:
    """The graph in which each of these names that is a port's alias is that port's own name.

    A descriptor and its graph then agree, wherever the two are handed on.
    """
    new = {graph.aliases[name]: name for name in names if name in graph.aliases}
    if not new:
        return graph

    def renamed(item: Document) -> Document:
        item = dict(item)
        for key in item.keys() & {"inputs", "outputs"}:
            item[key] = [new.get(name, name) for name in item[key]]
        for key in item.keys() & {"tensors", "shapes"}:
            item[key] = [t | {"name": new.get(t["name"], t["name"])} for t in item[key]]
        for key in item.keys() & {"regions", "blocks", "operators"}:
            item[key] = list(map(renamed, item[key]))
        return item

    rebuilt = build_graph(renamed(graph.document), graph.layout)
    aliases = {alias: new.get(own, own) for alias, own in graph.aliases.items()} | new
    return replace(
        graph,
        regions=rebuilt.regions,
        document=rebuilt.document,
        aliases={alias: own for alias, own in aliases.items() if alias != own},
        quantization={new.get(name, name): q for name, q in graph.quantization.items()},
        expectations=tuple(
            e._replace(
                output=new.get(e.output, e.output),
                value=replace(e.value, name=new.get(e.value.name, e.value.name)),
            )
            for e in graph.expectations
        ),
    )
