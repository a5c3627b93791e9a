"""A Griffe extension that shows each signature and docstring as users meet it."""

import re

import griffe

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.M)


def spelled(annotation):
    """An annotation as users write it. `AnyTensor` marks a result that the plugin works out."""
    return annotation and re.sub(
        r"\bAny(?=Tensor\b)|,(?=\])|\b(activation|pretrained)\.", "", str(annotation)
    )


class PublicSignatures(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if any(decorator.callable_path.endswith(".op") for decorator in func.decorators):
            func.parameters = griffe.Parameters(*list(func.parameters)[1:])  # without `xp`
        func.returns = spelled(func.returns)
        for parameter in func.parameters:
            parameter.annotation = spelled(parameter.annotation)

    def on_class_members(self, *, cls, **_):
        for name, member in list(cls.members.items()):
            if member.is_attribute and not (member.docstring or member.annotation):
                cls.del_member(name)  # a constructor's argument, kept
        if cls.name == "Tensor" and "__init__" in cls.members:
            cls.del_member("__init__")  # it only raises

    def on_attribute_instance(self, *, attr, **_):
        attr.annotation = spelled(attr.annotation)

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_module_members(self, *, mod, **_):
        if mod.path == "dimtensor.dims":
            # To a static reader these are `Literal` and `Any`; at run time they are classes.
            for name in ("Const", "Dyn"):
                mod.set_member(name, griffe.Attribute(name, docstring=mod[f"{name}Dim"].docstring))
