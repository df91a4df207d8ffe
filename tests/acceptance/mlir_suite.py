"""The shared MLIR tests, and the corpus's graphs to write as MLIR."""

import tarfile

from material import SHARED, cases

import tosapy


def unpacked(folder):
    with tarfile.open(SHARED / "suites" / "mlir.tar.xz") as opened:
        opened.extractall(folder, filter="data")
    return folder / "mlir"


def positive_graphs(corpus, version):
    for folder, stated in cases(corpus / f"tosa-{version}", negative=False):
        yield folder, tosapy.load(folder / stated["tosa_file"])
