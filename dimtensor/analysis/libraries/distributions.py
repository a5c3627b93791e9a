"""What PyTorch makes of whole distributions. Their own rules are in its table."""

from __future__ import annotations

from dimtensor.analysis.libraries.natives import native, new_object, open_class
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.values import Call, Instance, Invalid, Native, Value

_INDEPENDENT = open_class("<Independent>")


def _is_known(value: Value) -> bool:
    return type(value) is Instance and value.cls.node is None and "entropy" in value.cls.members


@native("torch.distributions", "Independent independent.Independent")
def _independent(m: Machine, call: Call) -> Value:
    base, count = (
        m.narrow(call.get(0, "base_distribution")),
        call.get(1, "reinterpreted_batch_ndims"),
    )
    if not _is_known(base) or type(count) is not int or not 0 <= count < 9:
        return m.unknown("its base distribution is not known")
    names = ("sample", "rsample", "mean", "mode", "stddev", "variance")
    kept = {name: m.attribute(base, name, call.node) for name in names}
    return new_object(m, _INDEPENDENT, base_dist=base, reinterpreted_batch_ndims=count, **kept)


def _summed(name: str) -> Native:
    """A method that adds the base's result up over the axes of an event."""

    def method(m: Machine, call: Call) -> Value:
        slots = call.get(0).slots
        if type(count := slots.get("reinterpreted_batch_ndims")) is not int:
            raise Invalid
        result = m.call(m.attribute(slots["base_dist"], name, call.node), call.rest())
        axes = tuple(range(-count, 0))
        return m.call(m.external("torch.sum"), call.passing(result, axes)) if axes else result

    return Native(name, method)


_INDEPENDENT.members |= {name: _summed(name) for name in ("log_prob", "entropy")}


@native("torch.distributions", "kl_divergence kl.kl_divergence")
def _divergence(m: Machine, call: Call) -> Value:
    """It has a value for each of the two distributions' batch, as their entropies have."""
    sides = [m.narrow(call.get(place, name)) for place, name in enumerate("pq")]
    if not all(map(_is_known, sides)):
        return m.unknown("a distribution of kl_divergence is not known")
    each = [m.call(m.attribute(side, "entropy", call.node), call.passing()) for side in sides]
    return m.call(m.external("torch.add"), call.passing(*each))
