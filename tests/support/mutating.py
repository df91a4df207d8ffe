"""Damaging a graph file, and putting what comes of it through everything that takes a graph."""

import contextlib
import re

import tosapy
from tosapy.interpreter.editing.export import encode
from tosapy.schema.formats.mlir.pasted import holds_mlir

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

# Kinds of token in MLIR. One is replaced by another of its kind from the file, or by one of these.
MLIR_TOKENS = {
    rb"%[\w#.-]+": [b"%0#1", b"%arg0"],
    rb"tosa\.\w+": [b"tosa.cast", b"tosa.pad", b"tosa.yield", b"tosa.slice", b"tensor.cast"],
    rb"(?<=[x<: ])(?:u?i|b?f)\d+\w*": b"i1 i4 i8 ui8 i16 i32 i48 i64 index f16 f32 f64".split(),
    rb"\d+x": [b"?x", b"*x", b"0x", b"1x", b"1x1x", b""],
    rb"tensor<[^<>]*>": [b"tensor<*xf32>", b"!tosa.shape<1>", b"i32"],
    rb"dense<[^<>]*>": [b"dense<1>", b'dense<"0x01">', b"dense_resource<x>", b"sparse<0, 1>"],
    rb"\w+ = [^,{}]+": [b"input_zp = 1", b"value = dense<1> : tensor<1xi8>", b"axis = true"],
    rb"(?:check|tensor|arith|memref)\.\w+": [
        b"check.expect_eq",
        b"tensor.expand_shape",
        b"tosa.abs",
    ],
    rb"[^\n]+": [b"", b"```", b"// -----", b"  ^", b"$ mlir-opt"],
}


def mutate(data, random):
    """Mostly changes that keep the file readable, since those reach furthest."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at, choice = random.randrange(len(data) or 1), random.random()
        if choice < 0.08:
            del data[at + 1 : at + random.choice([2, 9, len(data)])]
        elif choice < 0.2:
            data[at : at + 1] = [random.randrange(256)]
        elif data[4:8] in (b"TOSA", b"ET12") or data[:3] == b"VGF":
            value = random.choice(
                [0, 1, 2, 3, 4, 5, 7, 8, 32, 2**31 - 1, 2**32 - 1, random.randrange(104)]
            )
            data[at & ~3 : (at & ~3) + 4] = value.to_bytes(4, "little")
        elif choice > 0.4 and holds_mlir(bytes(data)):
            pattern, others = random.choice(list(MLIR_TOKENS.items()))
            if tokens := [token[0] for token in re.finditer(pattern, bytes(data[:20_000]))]:
                # Everywhere at once, as a rule, so that the types of a value still agree.
                old, new = random.choice(tokens), random.choice(random.choice([tokens, others]))
                data = data.replace(old, new, random.choice([1, -1, -1]))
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


def end_of_a_run(graph, fast):
    """The class of its error, the rules that it broke, and the bits of its outputs."""
    try:
        ended = tosapy.run_test(graph, random=0, limits=SMALL, keep_going=True, fast=fast)
    except tosapy.TosaError as error:
        ended = error
    rules = {violation.rule for violation in getattr(ended, "violations", ())}
    bits = {name: x.tobytes() for name, x in (getattr(ended, "outputs", None) or {}).items()}
    has_run = isinstance(ended, (tosapy.Result, tosapy.UnpredictableError))
    return "ran" if has_run else type(ended).__name__, rules, bits


def exercise(data):
    """How the bytes end up. Anything but a `TosaError` escapes, and both routes must end alike."""
    try:
        graph = tosapy.load(data, limits=SMALL)
        tosapy.info(graph, limits=SMALL)
        tosapy.check(graph, limits=SMALL)
    except tosapy.TosaError as error:
        return type(error).__name__
    plain = end_of_a_run(graph, fast=False)
    assert end_of_a_run(graph, fast=True) == plain
    if graph.layout.is_dialect:
        with contextlib.suppress(tosapy.TosaError):
            tosapy.load(b"".join(encode(graph, ".mlir")), limits=SMALL)
            encode(graph, ".tosa")
    return plain[0]


def both_encodings(graph):
    return [b"".join(encode(graph, suffix)) for suffix in (".json", ".tosa")]
