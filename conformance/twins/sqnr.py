"""Running an integer graph beside its float twin."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...interpreter.engine import machine_limits
from ...schema.disk.files import PathLike, naming
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError
from ...schema.graph.graph import Graph
from ...schema.limits import format_bytes, past_limit
from ..cases.loaded import open_test
from ..datasets.model import Model, model_of
from ..datasets.result import Failure
from ..datasets.run import job_count
from ..datasets.samples import DataSet, Each, open_data_set
from ..datasets.spread import in_order
from ..options import Progress, RunOptions
from ..reports.files import claim_reports
from .diagnosis import Diagnosis
from .fitting import Fit, fit
from .kinship import check_alike, check_related, mapped_tensors
from .likeness import Probe
from .measuring import Comparison, Measures, Meter, Operand, Runs, Twins
from .network import Network, Vertex, network_of
from .pairing import Pair, pair_tensors
from .report import Agreement, Layer, Loss, SqnrReport

_MOST_PROBED = 16  # samples, which decide the pairs
_BYTES_PROBED = 1 << 26


@dataclass(frozen=True)
class _Side:
    network: Network
    model: Model
    data: DataSet


def sqnr(
    quantized: PathLike | Graph,
    floating: PathLike | Graph,
    *,
    each: Each | None = None,
    float_each: Each | None = None,
    names: Mapping[str, str] | PathLike | None = None,
    jobs: int | None = None,
    json: PathLike | None = None,
    html: PathLike | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> SqnrReport:
    """Where does the `quantized` test lose accuracy against its `floating` twin?

    They run on their own inputs, or on `each` and `float_each`: the same samples, in each graph's
    type. `names` pairs quantized tensors with float ones, in place of the twins that are found.
    """
    if (each is None) != (float_each is None):
        raise InputError(
            "each graph needs the samples in its own type: give --each and --float-each"
        )
    run, guard = replace(RunOptions(**options), keep_going=True), Guard([names])
    with machine_limits():
        ours, theirs = _open(quantized, each, run, guard), _open(floating, float_each, run, guard)
        claim_reports(guard, json=json, html=html)
        check_alike(ours.network, theirs.network)
        _check_sizes(ours, theirs)
        mapped = mapped_tensors(names, ours.network, theirs.network) if names else {}
        report = _compare(ours, theirs, mapped, job_count(jobs, ours.model, theirs.model), progress)
    report = replace(report, guard=guard)
    report.write(json=json, html=html)
    return report


def _open(test: PathLike | Graph, each: Each | None, options: RunOptions, guard: Guard) -> _Side:
    loaded = open_test(test, options)
    guard.protect(*loaded.case.files())
    with naming(None if isinstance(test, Graph) else test):
        if each is None and loaded.engine.inputs and not loaded.case.inputs:
            raise InputError(
                "it has no inputs of its own; name a test, or give --each and --float-each"
            )
        data = open_data_set([{}] if each is None else each, loaded)
        data.protect(guard)
        model = model_of(loaded, data.names)
    network = network_of(loaded.engine, model.wanted)
    return _Side(network, replace(model, wanted=list(network.by_name)), data)


def _check_sizes(ours: _Side, theirs: _Side) -> None:
    counts = ours.data.count, theirs.data.count
    if None not in counts and counts[0] != counts[1]:
        raise InputError(f"--each has {counts[0]:,} samples, but --float-each has {counts[1]:,}")
    tensors = [vertex.tensor for side in (ours, theirs) for vertex in side.network.vertices]
    needed = sum(
        tensor.size * tensor.dtype.numpy.itemsize for tensor in tensors if tensor.is_static
    )
    if needed > (limit := ours.model.engine.limits.memory):
        found = f"all tensors of both graphs take {format_bytes(needed)}"
        raise past_limit("memory", f"{found}, past the limit of {format_bytes(limit)}")


def _probed(twins: Twins, samples: Iterator[tuple[Any, Any]]) -> list[Runs | TosaError]:
    """The first samples, as many as are cheap to hold."""
    probed: list[Runs | TosaError] = []
    held = good = 0
    for sample in samples:
        try:
            probed.append(runs := twins.run(sample))
        except TosaError as error:
            probed.append(error.with_traceback(None))
            continue
        good += 1
        held += sum(array.nbytes for array in (*runs.ours.values(), *runs.theirs.values()))
        if good == _MOST_PROBED or held > _BYTES_PROBED:
            break
    return probed


def _probe_of(probed: list[Runs | TosaError], network: Network) -> Probe:
    def shapes(runs: Runs) -> list[tuple[int, ...]]:
        return [array.shape for array in (*runs.ours.values(), *runs.theirs.values())]

    good = [runs for runs in probed if isinstance(runs, Runs)]
    if not good:
        raise next(error for error in probed if isinstance(error, TosaError))
    good = [runs for runs in good if shapes(runs) == shapes(good[0])]
    return Probe(
        [runs.ours for runs in good], [runs.theirs for runs in good], network.channel_gains
    )


def _meter(twins: Twins, ours: Network, theirs: Network, pairs: Mapping[Vertex, Pair]) -> Meter:
    layers = {
        vertex: Comparison(
            Operand.of(vertex),
            Operand.of(pair.twin),
            pair.likeness.axes,
            channels=len(ours.channel_gains.get(vertex, [1])),
        )
        for vertex, pair in pairs.items()
    }
    scores = [layers[v] for v in ours.outputs if v in layers and abs(v.tensor.size) > 1]
    chosen = ([Operand.of(v) for v in side.outputs if v.op == "ARGMAX"] for side in (ours, theirs))
    classes = list(itertools.starmap(Comparison, zip(*chosen, strict=False)))
    return Meter(twins, list(layers.values()), scores, classes)


def _measured(meter: Meter, probed: Runs | TosaError) -> Measures | Failure:
    try:
        return meter.measure(probed) if isinstance(probed, Runs) else Failure.of(probed)
    except TosaError as error:
        return Failure.of(error)


def _compare(
    ours: _Side,
    theirs: _Side,
    mapped: Mapping[Vertex, Vertex],
    jobs: int,
    progress: Progress | None,
) -> SqnrReport:
    twins, network, count = Twins(ours.model, theirs.model), ours.network, ours.data.count
    # A stream that ends early gives no inputs, which fails the other's samples by name.
    nothing: Mapping[str, Any] = {}
    samples = itertools.zip_longest(ours.data.samples, theirs.data.samples, fillvalue=nothing)
    if not (probed := _probed(twins, samples)):
        raise InputError("the data set has no samples")
    probe = _probe_of(probed, network)
    pairs = pair_tensors(network, theirs.network, probe, mapped)
    check_related(network, theirs.network, probe, pairs, mapped)
    meter, total, failures = _meter(twins, network, theirs.network, pairs), Measures(), []
    left = None if count is None else count - len(probed)
    with contextlib.closing(in_order(meter, samples, left, jobs)) as later:
        outcomes = itertools.chain((_measured(meter, runs) for runs in probed), later)
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, Failure):
                failures.append(outcome.at(index, ours.data))
            else:
                total.add(outcome)
            if progress:
                progress(index + 1, count)
    fits = {v: fit(total.sums[v.name], network.channel_gains.get(v)) for v in pairs}
    found = {pair.twin for pair in pairs.values()}
    return SqnrReport(
        layers=[_layer(pairs[vertex], fitted) for vertex, fitted in fits.items()],
        loss=_loss(Diagnosis(ours.model.engine, network, probe, pairs, fits)),
        outputs=[_agreement(output, total) for output in (*meter.scores, *meter.classes)],
        unpaired=[vertex.name for vertex in network.vertices if vertex not in pairs],
        unpaired_twins=[twin.name for twin in theirs.network.vertices if twin not in found],
        samples=index + 1,
        failures=failures,
        violations=list(total.violations.values()),
        ignored=[*ours.data.ignored, *theirs.data.ignored],
    )


def _operator(vertex: Vertex) -> str:
    return vertex.node.written.op if vertex.node else "INPUT"


def _layer(pair: Pair, fitted: Fit) -> Layer:
    vertex, scales = pair.vertex, fitted.scale.tolist()
    return Layer(
        tensor=vertex.name,
        twin=pair.twin.name,
        operator=_operator(vertex),
        type=str(vertex.dtype),
        location=vertex.location,
        sqnr_db=fitted.sqnr_db,
        cosine=fitted.cosine,
        saturated=fitted.saturated,
        levels=int(fitted.levels) if vertex.dtype.is_integer else None,
        scale=scales if len(scales) > 1 else scales[0],
        zero_point=fitted.zero_point,
    )


def _loss(diagnosis: Diagnosis) -> Loss | None:
    if (found := diagnosis.first_loss()) is None:
        return None
    return Loss(
        tensor=found.cause.vertex.name,
        operator=_operator(found.cause.vertex),
        location=found.cause.vertex.location,
        cause=found.cause.kind,
        reason=found.cause.reason,
        shows_at=found.shows_at.name,
        before_db=found.fall.before,
        after_db=found.fall.after,
    )


def _agreement(output: Comparison, total: Measures) -> Agreement:
    agreed, predictions = total.agreed[output.ours.name].tolist()
    return Agreement(output.ours.name, output.theirs.name, predictions, agreed / predictions)
