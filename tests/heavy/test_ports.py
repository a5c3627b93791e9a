"""The ports in examples/ against transformers, on their real weights."""

import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
import sklearn.datasets
import torch
import transformers
from PIL import Image

import dimtensor as dt
from examples import t5, vit, whisper

PHOTO = str(Path(sklearn.datasets.__file__).parent / "images" / "flower.jpg")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_close(ours, theirs, tolerance):
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), atol=tolerance, rtol=0)


def test_t5():
    name = "google-t5/t5-small"
    ours, tokenizer = t5.load(name)
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(name)
    texts = ["translate English to German: The house is wonderful.", "cola sentence: Cat sat a."]
    source = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(texts)])
    assert (source == t5.PAD).any()
    for beams in (1, 4):
        tokens = theirs.generate(source, max_new_tokens=200, num_beams=beams)
        assert t5.answer(ours, tokenizer, texts, beams) == tokenizer.decode_batch(tokens.tolist())
    expected = theirs(source, source != t5.PAD, tokens).logits
    assert_close(ours(dt.asarray(source.numpy()), dt.asarray(tokens.numpy())), expected, 1e-3)

    places = dt.arange(300)  # past the farthest bucket
    for bias, stack in [(ours.encoder_bias, theirs.encoder), (ours.decoder_bias, theirs.decoder)]:
        expected = stack.block[0].layer[0].SelfAttention.compute_bias(300, 300)
        assert_close(bias(places, places), expected, 0)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
def test_whisper(tmp_path):
    name, path = "openai/whisper-tiny", str(tmp_path / "speech.wav")
    subprocess.run(["espeak-ng", "-s", "140", "-w", path, "Hello, how are you today?"], check=True)
    clips = whisper.read_clips(path)
    extractor = transformers.WhisperFeatureExtractor()
    mels = extractor(np.asarray(clips), sampling_rate=16000, return_tensors="pt").input_features
    assert_close(whisper.log_mel(clips, 80), mels, 1e-3)

    ours, tokenizer = whisper.load(name)
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    tokens = theirs.generate(mels, language="en", return_dict_in_generate=True).sequences
    said = whisper.transcribe(path)
    assert said == tokenizer.decode(tokens[0].tolist()).strip()
    assert "how are you today" in said.lower()
    expected = theirs(mels, decoder_input_ids=tokens).logits
    assert_close(ours(clips, dt.asarray(tokens.numpy())), expected, 1e-2)


def test_a_long_stereo_recording_is_resampled_and_none_of_it_is_lost(tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(31 * rate) / rate)

    with wave.open(path := str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, 2, 44100, 0, "NONE", ""))
        file.writeframes((np.repeat(tone(44100), 2) * 32768).astype("<i2").tobytes())
    expected = np.pad(tone(16000), (0, 29 * 16000)).reshape(2, -1)
    assert_close(whisper.read_clips(path), expected, 1e-3)


def test_vit(capsys):
    name = "google/vit-base-patch16-224"
    ours, config, _ = vit.load(name)
    theirs = transformers.ViTForImageClassification.from_pretrained(name)
    images = vit.read_image(PHOTO, config.image_size)[None]
    with Image.open(PHOTO) as photo:
        pixels = transformers.ViTImageProcessorPil()(photo, return_tensors="pt").pixel_values
    assert_close(images, pixels, 1e-6)
    expected = theirs(pixels).logits
    assert_close(ours(images), expected, 1e-3)
    vit.main(PHOTO)
    assert theirs.config.id2label[int(expected.argmax())] in capsys.readouterr().out.split("\n")[0]
