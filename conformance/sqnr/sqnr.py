"""`sqnr`: running an integer graph beside its float twin."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ...interpreter.engine import machine_limits
from ...interpreter.op import Kind
from ...schema.disk.files import PathLike, naming
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError, quoted, suggestion
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Graph
from ...schema.limits import format_bytes, past_limit
from ...schema.numerics.dtypes import Shape
from ..cases.loaded import LoadedCase, open_test
from ..cases.name_maps import read_name_map
from ..datasets.run import FailedSample, job_count
from ..datasets.samples import DataSet, Each, Model, model_of, open_data_set
from ..options import Progress, RunOptions
from ..processes.spread import in_order
from ..reports.files import claim_reports
from .effects import rank_effects
from .measuring import CEILING, Fit, Measurement, Measures, Meter, fit, run_both
from .network import Held, Network, Values, Vertex, changeable, network_of
from .own_errors import Isolation
from .pairing import UNRELATED, Pairs, Probe, Twins, pair_tensors
from .report import USUAL_TOP, Agreement, Effect, Layer, Loss, SqnrReport
from .scales import find_wrong_gain

_NOT_TWINS = "the graphs are not twins"
_MOST_PROBED = 16  # samples, which decide the pairs and the ranking
_BYTES_PROBED = 1 << 26


def _may_match(ours: Tensor, theirs: Tensor) -> bool:
    return not (ours.is_static and theirs.is_static) or ours.size == theirs.size


def check_alike(ours: Network, theirs: Network) -> None:
    """What the declarations show."""
    is_float = [any(v.dtype.is_float for v in side.vertices) for side in (ours, theirs)]
    if not is_float[1]:
        hint = "; give the quantized graph first" if is_float[0] else ""
        raise InputError(f"the second graph computes no floats, so it is no float twin{hint}")
    ends = {"inputs": (ours.inputs, theirs.inputs), "outputs": (ours.outputs, theirs.outputs)}
    for what, (left, right) in ends.items():
        if (left or right) and not any(_may_match(a.tensor, b.tensor) for a in left for b in right):
            x, y = (", ".join(v.tensor.describe() for v in z) or "none" for z in (left, right))
            raise InputError(f"{_NOT_TWINS}: their {what} are {x} and {y}")


def check_related(probe: Probe, pairs: Pairs, mapped: Mapping[Vertex, Vertex]) -> None:
    """What the values show. A user who maps tensors vouches for the graphs."""
    ours, theirs = probe.networks
    for vertex, twin in mapped.items():
        a, b = map(list, probe.shapes(vertex, twin))
        if math.prod(a) != math.prod(b):
            raise InputError(
                f"the map pairs {vertex.name!r} with {twin.name!r}, but they are {a} and {b}"
            )
    if mapped:
        return
    if not pairs:
        raise InputError("no tensors can be paired: it takes inputs of four or more varied values")
    related = [vertex for vertex, pair in pairs.items() if pair.correlation >= UNRELATED]
    if any(vertex in pairs for vertex in ours.inputs) and not any(v.node is None for v in related):
        raise InputError("the two graphs' inputs do not correlate: they must be the same samples")
    working = [v for v in ours.vertices if v.operands and not v.only_moves and probe.can_fit(v)]
    deciding = [vertex for vertex in working if vertex.kind is Kind.CONVOLUTION] or working
    if deciding and not set(deciding).intersection(related):
        raise InputError(f"{_NOT_TWINS}: their inputs agree, but no layer's results correlate")
    twins = {pair.twin for pair in pairs.values()}
    for side, paired in ((ours, set(pairs)), (theirs, twins)):
        products = [vertex for vertex in side.vertices if vertex.is_product]
        lone = [vertex for vertex in products if not _is_found(vertex, side, paired)]
        if lone and len(lone) >= min(len(products), max(2, len(products) / 3)):
            count = f"{len(lone)} of one's {len(products)} convolutions and matrix products"
            raise InputError(f"{_NOT_TWINS}: {count} have no twin, such as {lone[0].name!r}")


def _is_found(vertex: Vertex, side: Network, found: set[Vertex]) -> bool:
    """Itself, or with the bias or the normalisation that follows it."""
    followers = (r for r in side.readers[vertex] if len(r.operands) == 1 and not r.is_product)
    return vertex in found or any(_is_found(reader, side, found) for reader in followers)


def mapped_tensors(
    names: Mapping[str, str] | PathLike, ours: Network, theirs: Network
) -> dict[Vertex, Vertex]:
    rows = read_name_map(names, ours.by_name, theirs.by_name).items()
    with naming(None if isinstance(names, Mapping) else names):
        return {_named(ours, a, "quantized"): _named(theirs, b, "float") for a, b in rows}


def _named(network: Network, name: str, side: str) -> Vertex:
    vertex = network.by_name.get(name)
    if vertex is None or not vertex.is_number:
        hint = suggestion(name, network.by_name) if vertex is None else ""
        raise InputError(f"the {side} graph computes no numbers named {name!r}{hint}")
    return vertex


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
    output: str | None = None,
    top: int | None = None,
    jobs: int | None = None,
    json: PathLike | None = None,
    html: PathLike | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> SqnrReport:
    """Which layers of the `quantized` test cost its `output` most, against the `floating` twin?

    They run on their own inputs, or on `each` and `float_each`: the same samples, in each graph's
    type. Either of those serves both graphs if they take the same types, or if `quantize` or
    `scale` converts the floats.
    `names` pairs quantized tensors with float ones, in place of the twins that are found.
    The `output` is by default the first. `top` is how many layers to rank, at least.
    """
    if top is not None and top < 1:
        raise InputError(f"--top is a number of layers from 1 up, not {top}")
    run, guard = replace(RunOptions(**options), keep_going=True), Guard([names])
    with machine_limits():
        loaded = open_test(quantized, run)
        twin = open_test(floating, run.without_scales())
        if (each is None) == (float_each is None):
            ours, theirs = _open(loaded, each, guard), _open(twin, float_each, guard)
        else:
            ours, theirs = _sharing(loaded, twin, float_each if each is None else each, guard)
        claim_reports(guard, json=json, html=html)
        check_alike(ours.network, theirs.network)
        _check_sizes(ours, theirs)
        mapped = mapped_tensors(names, ours.network, theirs.network) if names else {}
        chosen, jobs = _chosen(ours.network, output), job_count(jobs, ours.model, theirs.model)
        report = _compare(ours, theirs, mapped, chosen, top, jobs, progress)
    report = replace(report, guard=guard)
    report.write(json=json, html=html)
    return report


def _open(loaded: LoadedCase, each: Each | None, guard: Guard) -> _Side:
    guard.protect(*loaded.case.files())
    with naming(loaded.case.graph_file if loaded.case.files() else None):
        if each is None and loaded.engine.inputs and not loaded.case.inputs:
            raise InputError("it has no inputs of its own; name a test, or give --each")
        data = open_data_set([{}] if each is None else each, loaded)
        data.protect(guard)
        return _side(loaded, data)


def _side(loaded: LoadedCase, data: DataSet) -> _Side:
    model = model_of(loaded, data.names)
    network = network_of(loaded.engine, model.wanted)
    return _Side(network, replace(model, wanted=list(network.by_name)), data)


def _sharing(loaded: LoadedCase, twin: LoadedCase, each: Any, guard: Guard) -> tuple[_Side, _Side]:
    """Both graphs on the twin's samples. Inputs pair by name if those agree, or else in order."""
    own, other = (list(x.graph.main.inputs) for x in (loaded, twin))
    converts = loaded.options.quantize or loaded.options.scale
    our_types, their_types = ({t.dtype for t in x.engine.inputs} for x in (loaded, twin))
    if len(own) != len(other) or not (converts or our_types == their_types):
        raise InputError(
            "each graph needs the samples in its own type: give --each and --float-each, "
            "or else floats alone, with --quantize or --scale"
        )
    pairs = dict(zip(own if set(own) == set(other) else other, own, strict=True))
    if isinstance(each, Mapping):
        back = {name: theirs for theirs, name in pairs.items() if name not in pairs}
        each = {back.get(name, name): source for name, source in each.items()}
    theirs = _open(twin, each, guard)
    guard.protect(*loaded.case.files())
    samples, copies = itertools.tee(theirs.data.samples)
    renamed = ({pairs.get(n, n): x[n] for n in x} if isinstance(x, Mapping) else x for x in copies)
    in_bundles = {pairs[name]: names for name, names in twin.ports.array_names.items()}
    loaded.ports = replace(loaded.ports, array_names=in_bundles)
    ours = _side(loaded, DataSet([pairs[n] for n in theirs.data.names], renamed, theirs.data.count))
    return ours, replace(theirs, data=replace(theirs.data, samples=samples))


def _chosen(network: Network, name: str | None) -> Vertex:
    if chosen := next((x for x in network.outputs if name in (None, x.name)), None):
        return chosen
    wanted = "no output" if name is None else f"no output {name!r}"
    found = quoted([output.name for output in network.outputs]) or "none"
    raise InputError(f"the quantized graph computes {wanted} from its inputs; it has {found}")


def _check_sizes(ours: _Side, theirs: _Side) -> None:
    counts = ours.data.count, theirs.data.count
    if None not in counts and counts[0] != counts[1]:
        raise InputError(f"--each has {counts[0]:,} samples, but --float-each has {counts[1]:,}")
    tensors = [vertex.tensor for side in (ours, theirs) for vertex in side.network.vertices]
    needed = sum(x.size * x.dtype.numpy.itemsize for x in tensors if x.is_static)
    if needed > (limit := ours.model.engine.limits.memory):
        found = f"all tensors of both graphs take {format_bytes(needed)}"
        raise past_limit("memory", f"{found}, past the limit of {format_bytes(limit)}")


def _probe(ours: _Side, theirs: _Side, samples: Iterator[Any]) -> tuple[Probe, list[Any]]:
    """Of the first samples, as many as are cheap to hold, and those samples."""
    # Copies of the engines leave the variables as they are, for the run that measures.
    models = [replace(x.model, engine=copy.copy(x.model.engine)) for x in (ours, theirs)]
    taken, runs, errors = [], dict[Any, list[list[Values]]](), []
    held = 0
    for sample in samples:
        taken.append(copy.deepcopy(sample))  # a generator may fill one array again
        try:
            both: list[Values] = [ran.outputs for ran in run_both(models, sample)]
        except TosaError as error:
            errors.append(error.with_traceback(None))
            continue
        arrays = [array for run in both for array in run.values()]
        runs.setdefault(tuple(array.shape for array in arrays), []).append(both)
        held += sum(array.nbytes for array in arrays)
        if len(taken) - len(errors) == _MOST_PROBED or held > _BYTES_PROBED:
            break
    if not runs:
        raise errors[0] if errors else InputError("the data set has no samples")
    left, right = zip(*next(iter(runs.values())), strict=True)  # those shaped like the first
    return Probe([ours.network, theirs.network], left, right), taken


def _meter(ours: _Side, theirs: _Side, pairs: Pairs, chosen: Vertex) -> Meter:
    def measurement(vertex: Vertex, twin: Vertex, axes: Shape | None = None) -> Measurement:
        held, twin_held = (Held(x.name, x.dtype, x.unsigned) for x in (vertex, twin))
        return Measurement(held, twin_held, axes, len(ours.network.channel_gains.get(vertex, [1])))

    layers = {x: measurement(x, pair.twin, pair.axes) for x, pair in pairs.items()}
    output = layers.get(chosen) if abs(chosen.tensor.size) > 1 else None
    twin = dict(zip(ours.network.outputs, theirs.network.outputs, strict=False)).get(chosen)
    if twin and chosen.op == twin.op == "ARGMAX":
        output = measurement(chosen, twin)
    return Meter([ours.model, theirs.model], list(layers.values()), output)


def _compare(
    ours: _Side,
    theirs: _Side,
    mapped: Mapping[Vertex, Vertex],
    chosen: Vertex,
    top: int | None,
    jobs: int,
    progress: Progress | None,
) -> SqnrReport:
    network, count = ours.network, ours.data.count
    # A stream that ends early gives no inputs, which fails the other's samples by name.
    nothing: Mapping[str, Any] = {}
    samples = itertools.zip_longest(ours.data.samples, theirs.data.samples, fillvalue=nothing)
    probe, first = _probe(ours, theirs, samples)
    pairs = pair_tensors(probe, mapped)
    check_related(probe, pairs, mapped)
    with np.errstate(all="ignore"):
        isolation = Isolation(probe, pairs, chosen, {})
        while wrong := find_wrong_gain(isolation):  # which left little to pair later tensors by
            factors, runs = dict([*isolation.factors.items(), wrong]), changeable(probe.ours)
            for vertex in network.vertices:
                network.update(vertex, runs, factors.get(vertex))
            pairs = pair_tensors(Probe(probe.networks, runs, probe.theirs), mapped)
            isolation = Isolation(probe, pairs, chosen, factors)
        ranking = rank_effects(isolation, max(top or 0, USUAL_TOP))
    meter, total, failures = _meter(ours, theirs, pairs, chosen), Measures(), []
    with contextlib.closing(in_order(meter, itertools.chain(first, samples), count, jobs)) as run:
        for index, outcome in enumerate(run):
            if isinstance(outcome, FailedSample):
                failures.append(outcome.at(index, ours.data))
            else:
                total.add(outcome)
            if progress:
                progress(index + 1, count)
    fits = {v: fit(total.sums[v.name], network.channel_gains.get(v)) for v in pairs}
    found = {pair.twin for pair in pairs.values()}
    share, outputs = total.same / (total.predictions or 1), filter(None, [meter.output])
    return SqnrReport(
        layers=[_layer(pairs[vertex], fitted) for vertex, fitted in fits.items()],
        loss=_loss(ranking, network, fits),
        outputs=[Agreement(x.ours.name, x.theirs.name, total.predictions, share) for x in outputs],
        unpaired=[vertex.name for vertex in network.vertices if vertex not in pairs],
        unpaired_twins=[twin.name for twin in theirs.network.vertices if twin not in found],
        samples=index + 1,
        output=isolation.end.vertex.name,
        output_db=fits[isolation.end.vertex].sqnr_db,
        ranking=ranking,
        top=top,
        failures=failures,
        violations=list(total.violations.values()),
        ignored=[*ours.data.ignored, *theirs.data.ignored],
    )


def _layer(pair: Twins, fitted: Fit) -> Layer:
    vertex, scales = pair.vertex, fitted.scale.tolist()
    return Layer(
        tensor=vertex.name,
        twin=pair.twin.name,
        operator=vertex.written_op,
        type=str(vertex.dtype),
        location=vertex.location,
        sqnr_db=fitted.sqnr_db,
        cosine=(1 - 10 ** (-fitted.sqnr_db / 10)) ** 0.5,
        saturated=fitted.saturated,
        levels=fitted.levels if vertex.dtype.is_integer else None,
        scale=scales if len(scales) > 1 else scales[0],
        zero_point=fitted.zero_point,
    )


def _loss(ranking: Sequence[Effect], network: Network, fits: Mapping[Vertex, Fit]) -> Loss | None:
    if (effect := next((effect for effect in ranking if effect.matters), None)) is None:
        return None
    vertex = network.by_name[effect.tensor]
    before = min((fits[x].sqnr_db for x in vertex.operands if x in fits), default=CEILING)
    shows_at = next(x for x in fits if vertex in network.behind(x))
    after = fits[shows_at].sqnr_db
    return Loss(**asdict(effect), shows_at=shows_at.name, before_db=before, after_db=after)
