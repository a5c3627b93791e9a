"""The Python that `flow.Flow` nests into statements: branches, loops, containers, calls, classes.

A field is drawn once for its template, and `{size2}` is another `{size}`. `{list}` is a name of
that kind in scope, and `{a_list}` declares one. `{own}` is a name that only its template uses.
`{step:t}` is an op on `t`. What stands above `---` goes to the top level of the module.
"""

STEPS = [
    # These take nearly any shape.
    "$[None]",
    "$[..., None]",
    "$[0]",
    "$[1:]",
    "$.swapaxes(0, -1)",
    "$.sum({end})",
    "$.mean({end}, {keepdims}=True)",
    "$.reshape(-1, $.shape[-1])",
    "($ * 2)",
    "{xp}.tanh($)",
    "{xp}.stack([$, $], {end})",
    "{cat}([$, $], {end})",
    "{cat}([$, $[:1]], 0)",
    "($ @ {xp}.ones(($.shape[-1], {size})))",
    "{Linear}($.shape[-1], {size})($)",
    *["{function}($)"] * 6,
    *["{object}($)"] * 3,
    "{functions}[{end}]($)",
    # These need sizes to agree.
    "($ + {tensor})",
    "($ * {xp}.ones({last}))",
    "{cat}([$, {tensor}], {end})",
    "($ @ {xp}.ones(({last}, {size})))",
    "($ @ {tensor}.swapaxes(-1, -2))",
]
TENSORS = [
    *["{variable}"] * 6,
    "{constant}",
    *["{list}[{end}]", "{dict}['{key}']", "{object}.{state}"] * 2,
    "{list}[len({list}) - 1]",
    "{dict}.get('{key}', {variable})",
    "{object}.{view}",
]
VALUES = [
    *["{step:{tensor}}"] * 8,
    *["{tensor}"] * 3,
    "{xp}.ones(({size}, {size2}))",
    "({step:{tensor}} if {test} else {tensor})",
    "({optional} if {optional} is not None else {tensor})",
    "{xp}.stack({list})",
    "{cat}({list}, {end})",
    "sum({list})",
]
SIZES = [
    *["{number}"] * 6,
    *["{count}", "len({list})", "len({dict})", "{object}.{width}"] * 2,
    "{tensor}.shape[{end}]",
    "{small}",
    "({number} + {small})",
    "({number} if {test} else {number2})",
]
TESTS = [
    *["{flag}"] * 6,
    *["not {flag}", "{comparison}", "{earlier}"] * 3,
    "not ({earlier})",
    "({flag} and {comparison})",
    "({flag} or {flag2})",
    "({flag} and not {flag2})",
    "{flag} == {flag2}",
    "{tensor}.ndim == {small}",
    "{tensor}.shape[{end}] {relation} {size}",
    "len({list}) > {small}",
    "{count} {relation} {small}",
    "'{key}' in {dict}",
    "{optional} is None",
]
COMPARISONS = ["{number} {relation} {middle}", "{number} {relation} {number2}", "{number} % 2 == 0"]
SEQUENCES = [
    *["range({small})", "range({size})"] * 2,
    "range(1, {size})",
    "range({size} - 2)",
    "range(0, {size}, 2)",
    "({size}, {size2})",
    "{tensor}.shape",
]

ACTIONS = [
    *["{variable} = {step:{variable}}"] * 8,
    *["{variable} = {value}"] * 3,
    "{variable} += 1",
    "{variable}, {variable2} = {variable2}, {step:{variable}}",
    *["{count} += {small}", "{count} = {size}", "{count} = {count} * 2"],
    *["{list}.append({value})"] * 4,
    *["{list}[{end}] = {value}", "{dict}['{key}'] = {value}", "{object}.{state} = {value}"] * 2,
    "{list}.insert(0, {tensor})",
    "{list}.extend([{tensor}, {tensor2}])",
    "{list} += [{tensor}]",
    "{list} = {list} + [{tensor}]",
    "{list} = {list2}",
    "{list}[:1] = [{tensor}, {tensor2}]",
    "{list}.reverse()",
    "del {list}[0]",
    "{variable} = {list}.pop()",
    "{dict}.update({key}={tensor})",
    "{dict}.setdefault('{key}', {tensor})",
    "{dict} |= {{'{key}': {tensor}}}",
    "{variable} = {dict}.pop('{key}', {tensor})",
    *["{optional} = {value}", "{optional} = {tensor} if {optional} is None else {step:{optional}}"],
    "{optional} = None",
    *["{object}.change({tensor})"] * 3,
    "{object}.{width} += 1",
    "{functions}.append({function})",
    "{functions}[{end}] = {Linear}({last}, {size})",
    *["if {test}:\n    {leave}"] * 5,
]
COMPOUNDS = [
    *["if {test}:\n    {block}", "if {test}:\n    {block}\nelse:\n    {block2}"] * 3,
    "if {test}:\n    {block}\nelif {test2}:\n    {block2}\nelse:\n    {block3}",
    *["for {own} in {sequence}:\n    {block}"] * 4,
    "for {a_number} in range(1, {size} + 1):\n    {block}",
    "for {own} in {sequence}:\n    if {own} {relation} {small}:\n        {block}\n    {block2}",
    "for {own} in {sequence}:\n    {block}\n    if {test}:\n        break\nelse:\n    {block2}",
    *["for {a_variable} in {list}:\n    {block}"] * 2,
    "for {a_variable} in {tensor}:\n    {block}",
    "for {a_number}, {a_variable} in enumerate(reversed({list}), 1):\n    {block}",
    "for {a_variable}, {a_variable2} in zip({list}, {list2}[1:]):\n    {block}",
    "for {own} in range(len({list})):\n    {list}[{own}] = {step:{list}[{own}]}",
    "for {own}, {a_variable} in {dict}.items():\n    {dict}[{own}] = {step:{a_variable}}",
    *["for {own} in {functions}:\n    {variable} = {own}({variable})"] * 4,
    "{own} = 0\nwhile {own} < {size}:\n    {own} += 1\n    {block}",
    "while {variable}.ndim < 4:\n    {variable} = {variable}[None]",
    "while len({variable}) < {size}:\n    {variable} = {cat}([{variable}, {variable}[:1]], 0)",
    "while True:\n    {block}\n    if {test}:\n        break\n    {block2}\n    break",
    "while len({list}) > 1:\n    {variable} = {list}.pop()",
    "try:\n    {block}\n    if {test}:\n        raise KeyError\n    {block2}\n"
    "except KeyError:\n    {block3}",
    "try:\n    {block}\nexcept Exception:\n    {block2}",
    "try:\n    {block}\nfinally:\n    {block2}",
    "try:\n    {variable} = {dict}['{key}']\nexcept KeyError:\n    {block}\nelse:\n    {block2}",
    "match {tensor}.shape:\n    case [{a_number}, _]:\n        {block}\n"
    "    case _:\n        {block2}",
    # The second branch is right only after the first.
    *[
        "if {test}:\n    {variable} = {variable} @ {xp}.ones(({last}, {number}))\n{aside}\n"
        "if {same_test}:\n    {variable} = {variable} @ {xp}.ones(({number}, {last}))",
        "{own} = {number} if {test} else {number2}\n{variable} = {xp}.ones((2, {own}))\n"
        "if {same_test}:\n    {variable} = {variable} + {xp}.ones({number})\n"
        "else:\n    {variable} = {variable} + {xp}.ones({number2})",
    ],
    "if {variable}.shape[-1] != {number}:\n"
    "    {variable} = {Linear}({variable}.shape[-1], {number})({variable})\n"
    "{variable} = {variable} + {xp}.ones({number})",
    "if {number} > {middle}:\n    {variable} = {xp}.ones({number2})\n"
    "if {number} > {middle} + 1:\n    {variable} = {variable} + {xp}.ones({number2})",
    "for {own} in range({size}):\n"
    "    {variable} = {Linear}({last} if {own} == 0 else {number}, {number})({variable})",
]

_METHODS = """
    def change(self, {a_variable}):
        {block2}
        self.{state} = {value2}
    @property
    def {view}(self):
        return {step:self.{state}}
    def {forward}(self, {a_variable2}):
        {block3}
        return {value3}
"""
_CLASS = (
    """class {Top}({Module}):
    def __init__(self, {a_number}{int}, {a_flag}{bool}):
        super().__init__()
        self.{width} = {number}
        self.{state} = {xp}.ones(({number}, {size}))
        self.{items} = [self.{state}]
        if {test}:
            self.{state} = {step2:self.{state}}"""
    + _METHODS
)
_HEIR = """class {Top2}({Top}):
    def __init__(self, *{own}, **{own2}):
        super().__init__(*{own}, **{own2})
        self.{width} = self.{width} + {bit}
    def {forward}(self, {a_variable3}):
        return {step3:super().{forward}({a_variable3})}
"""
DECLARATIONS = [
    "{a_variable} = {value}",
    "{a_optional} = {tensor} if {test} else None",
    "{a_optional} = None",
    *["{a_count} = {size}"] * 2,
    "{a_flag} = {test}",
    "{a_number}, {a_number2} = {tensor}.shape[-2:]",
    "{a_number}, *{own} = {tensor}.shape\n{variable} = {xp}.ones((*{own}, {a_number}))",
    "*{own}, {a_number} = {tensor}.shape\n{variable} = {xp}.ones(({a_number}, *{own}[:1]))",
    "{own} = list({tensor}.shape)\n{own}[{end}] = {size}\n{variable} = {xp}.ones(tuple({own}))",
    *["{a_list} = [{tensor}]", "{a_list} = [{tensor}, {value}]"] * 2,
    "{a_list} = []",
    "{a_list} = [{tensor}] * {size}",
    "{a_list} = [{step:{tensor}} for _ in {sequence}]",
    "{a_list} = [{xp}.ones(({own} + 1, {size})) for {own} in {sequence}]",
    *["{a_list} = {list}", "{a_dict} = {dict}", "{a_object} = {object}"] * 3,
    *["{a_list} = {list}[::-1]", "{a_list} = list({list})", "{a_list} = [*{list}, {tensor}]"],
    "{a_list} = {list} if {test} else [{tensor}]",
    "{a_list} = [{step:{own}} for {own} in {list}]",
    "{a_list} = [{step:{local}} for {local} in {list} if {test}]",
    "{a_list} = list(map({function}, {list}))",
    "{a_list} = list({dict}.values())",
    "{own} = {{'all': [{list}]}}\n{a_list} = {own}['all'][0]",
    *["{a_dict} = {{'p': {tensor}, 'q': {value}}}", "{a_dict} = dict(p={tensor})"],
    "{a_dict} = {{**{dict}, '{key}': {value}}}",
    "{a_dict} = {{{own}: {step:{own2}} for {own}, {own2} in {dict}.items()}}",
    # Layers.
    "{a_function} = {Linear}({last}, {size})",
    "{a_function} = {Sequential}({Linear}({last}, {number}), {Linear}({number}, {size}))",
    "{a_functions} = {Layers}([{Linear}({last}, {last}) for _ in range({size})])",
    "{own} = [{last}, {size}, {size2}]\n"
    "{a_functions} = {Layers}([{Linear}(*{own2}) for {own2} in zip({own}, {own}[1:])])",
    "{a_functions} = [{function}, {function2}]",
    "{a_functions} = [lambda {own}: {xp}.ones(({own2} + 1, len({own}))) for {own2} in range(3)]",
    # Closures.
    "{a_function} = lambda {own}: {step:{own}}",
    "{a_function} = lambda {own}, {own2}={variable}: {step:{own2}}",
    "{a_function} = {function} if {test} else {function2}",
    "{own} = {{'p': {function}, 'q': {xp}.tanh}}\n{a_function} = {own}['p' if {test} else 'q']",
    *["def {a_function}({a_variable}):\n    {block}\n    return {value}"] * 2,
    "{a_variable} = {tensor}\ndef {a_function}({a_variable2}):\n    nonlocal {a_variable}\n"
    "    {a_variable} = {step:{a_variable}}\n    return {value}",
    "def {own}({a_variable}):\n    yield {value}\n    {block}\n    yield {value2}\n"
    "{a_list} = list({own}({tensor2}))",
    # Helpers.
    *[
        "def {top}({a_variable}, {a_number}{int}, {a_flag}{bool}=False):\n"
        "    {declaration}\n    {block}\n    return {value}\n---\n"
        "{a_function} = lambda {own}: {top}({own}, {size3}, {a_flag}={test3})"
    ]
    * 2,
    "def {top}({a_list}, {a_variable}):\n    {block}\n---\n{top}({list3}, {tensor3})",
    "def {top}({a_variable}, *{own}, **{a_dict}):\n    {a_list} = list({own})\n    {block}\n"
    "    return {value}\n---\n{variable3} = {top}({tensor2}, *{list3}, p={tensor3})",
    "def {top}({a_variable}, p=None, q=None):\n    if q is not None:\n        return {step:q}\n"
    "    return {value} if p is None else p\n---\n{variable3} = {top}({tensor3}, **{dict3})",
    "def {top}({a_number}):\n    def {own}({a_variable}):\n        {block}\n"
    "        return {value}\n    return {own}\n---\n{a_function} = {top}({size3})",
    "def {top}({a_variable}, {a_number}):\n    if {a_number} <= 1:\n        return {a_variable}\n"
    "    return {top}({value}, {a_number} - 1)\n---\n"
    "{a_function} = functools.partial({top}, {a_number}={size3})",
    "def {top}({own}):\n    def {own2}(*args, **kwargs):\n"
    "        {a_variable} = {own}(*args, **kwargs)\n        return {value}\n    return {own2}\n"
    "@{top}\ndef {top2}({a_variable2}):\n    return {value2}\n---\n{a_function} = {top2}",
    # Classes.
    *[_CLASS + "---\n{a_object} = {Top}({size3}, {test3})"] * 2,
    _CLASS + _HEIR + "---\n{a_object} = {Top2}({size3}, {a_flag}={test3})",
]

READINGS = {
    "list": [
        "{a_variable} = {name}[{end}]",
        "{a_variable} = {xp}.ones(len({name}))\n{a_variable2} = {name}[{end}]",
        "{a_variable} = {cat}({name}, {end})",
    ],
    "dict": ["{a_variable} = {name}['{key}']", "{a_variable} = {name}.get('q', {variable})"],
    "object": [
        "{a_variable} = {name}({variable})\n{a_variable2} = {name}.{state}",
        "{a_variable} = {xp}.ones({name}.{width})\n{a_variable2} = {name}.{view}",
    ],
    "function": ["{a_variable} = {name}({variable})"],
    "functions": [
        "{a_variable} = {variable}\nfor {own} in {name}:\n    {a_variable} = {own}({a_variable})"
    ],
    "optional": ["{a_variable} = {variable} if {name} is None else {name}"],
    "count": ["{a_variable} = {xp}.ones({name})"],
    "variable": ["{a_variable} = {name}"],
}
"""What shows the state of each kind of name at the end of its statement."""

FLOW = "{a_variable} = {x}\n{declarations}\n{compound}\n{readings}"
EXITS = ["if {test}:\n    return", "if {test}:\n    raise NotImplementedError"]
USES = [
    "{a_variable} = {x} + {y}",
    "{a_variable} = {x} @ {xp}.ones(({last}, {number}))",
    "{a_variable} = {Linear}({last}, {number})({x})",
    "{a_variable} = {cat}([{x}, {beside}], {axis})",
    "{a_variable} = {xp}.stack([{x}, {same}])",
    "{a_number}, {a_number2} = {x}.shape\n"
    "{a_variable} = {xp}.ones(({a_number2}, {a_number})) @ {x}",
    "{a_variable} = {x}\nif {flag}:\n    {a_variable} = {x} @ {xp}.ones(({last_if_flag}, 2))",
    "{a_variable} = {x} * {xp}.ones({last_if_flag}) if {flag} else {x}",
]
"""Statements that count on the shapes that the runs have found."""
