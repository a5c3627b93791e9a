import pytest

from dimtensor.models import GPT2, Llama
from tests.models import tiny


@pytest.fixture(params=[GPT2, Llama])
def decoder(request, tmp_path):
    return request.param.from_pretrained(tiny.write(tmp_path, request.param.__name__.lower()))
