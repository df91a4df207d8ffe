"""Damaging a graph file, and putting what comes of it through everything that takes a graph."""

import re

import tosapy
from tosapy.schema.formats.load_save import encode

SMALL = tosapy.Limits(memory=1 << 24, iterations=200)
NUMBERS = [
    b"0",
    b"-1",
    b"1",
    b"2",
    b"3",
    b"32",
    b"255",
    b"65536",
    b"2147483647",
    b"-2147483648",
    b"1.5",
    b"[]",
    b"null",
]


def mutate(data, random):
    """Mostly changes that keep the file readable, since those reach furthest."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at, choice = random.randrange(len(data)), random.random()
        if choice < 0.08:
            del data[at + 1 : at + random.choice([2, 9, len(data)])]
        elif choice < 0.2:
            data[at] = random.randrange(256)
        elif data[4:8] == b"TOSA":
            value = random.choice(
                [0, 1, 2, 3, 4, 5, 7, 8, 32, 2**31 - 1, 2**32 - 1, random.randrange(104)]
            )
            data[at & ~3 : (at & ~3) + 4] = value.to_bytes(4, "little")
        else:
            pattern = (
                rb"-?\d+"
                if choice < 0.65
                else random.choice([rb'"[A-Z0-9_]+"', rb'"[a-z][\w-]*"', rb"\[[^\[\]]*\]"])
            )
            if tokens := list(re.finditer(pattern, bytes(data[:20_000]))):
                token = random.choice(tokens)
                data[token.start() : token.end()] = (
                    random.choice(NUMBERS) if choice < 0.65 else random.choice(tokens)[0]
                )
    return bytes(data)


def bits_of_a_run(graph, fast):
    try:
        ended = tosapy.run_test(graph, random=0, limits=SMALL, keep_going=True, fast=fast)
    except tosapy.UnpredictableError as error:
        ended = error
    return {name: x.tobytes() for name, x in (ended.outputs or {}).items()}


def exercise(data):
    """How the bytes end up. Anything but a `TosaError` escapes, and both routes must agree."""
    try:
        graph = tosapy.load(data)
        tosapy.info(graph, limits=SMALL)
        tosapy.check(graph, limits=SMALL)
        assert bits_of_a_run(graph, fast=True) == bits_of_a_run(graph, fast=False)
    except tosapy.TosaError as error:
        return type(error).__name__
    return "ran"


def both_encodings(graph):
    return [b"".join(encode(graph, suffix)) for suffix in (".json", ".tosa")]
