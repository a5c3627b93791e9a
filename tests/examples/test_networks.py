"""The examples learn their tasks, in fewer steps than they take by default."""

from examples import encoder_decoder, vision_transformer


def test_the_vision_transformer_tells_shapes_apart():
    assert vision_transformer.main(steps=75) > 0.85  # chance is 0.25


def test_the_encoder_decoder_reverses_strings():
    assert encoder_decoder.main(steps=170) > 0.7
