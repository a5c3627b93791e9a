"""An answer that is shared between functions is in the symbols of the one that asks."""

from dimtensor.analysis.libraries.table import Entry, may_be_one
from dimtensor.analysis.ops.verdicts import verdict_of
from dimtensor.analysis.state.origins import Origin, Standing, new_size
from dimtensor.shapes.algebra import Need, Negated, at_fault, factors_of
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.rules.shaping.reshaping import reshape
from dimtensor.shapes.spec import Kind, Spec


def sizes(names, standing=Standing.FREE):
    return [new_size(name, Origin(standing)) for name in names]


def test_the_same_question_in_other_symbols_runs_the_rule_once():
    calls = []
    entry = Entry("reshape", lambda x, shape: calls.append(x) or reshape(x, shape))
    for _ in range(2):
        a, b, c = sizes("??c")
        x = Spec((a, b, (c + 1) // 2), Kind.FLOAT)
        result = verdict_of(entry, ([x, (-1, (c + 1) // 2)], {})).result
        assert result.dims == (a * b, (c + 1) // 2) and factors_of(result.dims[0]) == (a, b)
    assert len(calls) == 1


def test_a_failure_names_the_sizes_that_were_given():
    entry = Entry("broadcast", broadcast)
    for _ in range(2):
        a, b = sizes("ab")
        verdict = verdict_of(entry, ([(a,), (2 * b,)], {}))
        assert "a and 2*b" in verdict_of(entry, ([(a,), (2 * b,)], {}), named=True).error
        assert at_fault(verdict.failures[0]) == (a, 2 * b, Need.EQUAL | Need.OR_ONE)


def test_what_a_rule_can_see_of_a_size_is_kept():
    entry = Entry("look", lambda size: [int(may_be_one(size)), int(type(size) is Negated)])
    (free,), (named,) = sizes("n"), sizes("n", Standing.NAMED)
    answers = [verdict_of(entry, ([size], {})).result for size in (free, named, -named, 0 - named)]
    assert answers == [[1, 0], [0, 0], [0, 1], [0, 0]]
