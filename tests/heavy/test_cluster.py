"""examples/cluster.py on two worker processes, which listen on loopback only."""

import os
import signal
import time
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest

import dimtensor as dt
from dimtensor import kernels, nn
from dimtensor.models import Bert
from examples import cluster as example


@pytest.fixture(scope="module")
def client():
    with example.start_cluster() as cluster, cluster.get_client() as client:
        yield client


@pytest.fixture(scope="module")
def model():
    return example.Embedder(Bert.from_pretrained(example.MINILM))


def own_workers(client):
    """The processes of the workers, all of which this process started."""
    client.wait_for_workers(2, timeout=120)
    pids = client.run(os.getpid)
    assert set(pids.values()) <= {child.pid for child in psutil.Process().children(recursive=True)}
    return pids


def computed(client, x, kill):
    """The values of `x`. With `kill`, a worker dies while it holds some of the finished chunks."""
    if not kill:
        return np.asarray(x)
    pids, result = own_workers(client), client.persist(x.unwrap())
    chunks, deadline = client.futures_of(result), time.monotonic() + 240
    while not (done := [chunk for chunk in chunks if chunk.done()]):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    victim = client.who_has(done[:1])[done[0].key][0]
    os.kill(pids[victim], signal.SIGKILL)
    assert not all(chunk.done() for chunk in chunks), "the work was over before the kill"
    values = result.compute()
    assert pids[victim] not in own_workers(client).values()
    return values


def test_only_loopback_is_listened_on(client):
    processes = [psutil.Process(), *map(psutil.Process, own_workers(client).values())]
    hosts = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


class Counted(nn.Linear):
    """Notes each time that a process receives it."""

    def __setstate__(self, state):
        vars(self).update(state)
        with Path(self.log).open("a") as log:
            print(os.getpid(), file=log)

    def __call__(self, x):
        y = super().__call__(x)
        if type(x) is dt.Tensor:  # and not a stand-in for its shape
            time.sleep(0.05)  # so that both workers get some
            assert kernels.path() == self.kernels
        return y


def test_weights_reach_each_worker_once(client, tmp_path):
    layer = Counted(64, 64)
    layer.log, layer.kernels = str(tmp_path / "log"), kernels.path()
    x = dt.random.normal(size=(60, 64))
    lazy = dt.asarray(x.to_device("dask").unwrap().rechunk((2, -1)))
    np.testing.assert_allclose(dt.map_chunks(layer, lazy), layer(x), atol=1e-5)
    received = Path(layer.log).read_text().split()
    assert [received.count(str(pid)) for pid in own_workers(client).values()] == [1, 1]


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("kill", [False, True])
def test_embeddings_match_one_process(client, model, kill):
    ids, real = example.tokenize(example.some_texts())
    found = computed(client, example.embed(model, ids, chunk=4), kill)
    np.testing.assert_allclose(found, model(ids, real), atol=1e-5)


@pytest.mark.parametrize("kill", [False, True])
def test_a_product_larger_than_the_workers_memory(client, kill):
    x = example.tall_matrix(example.ROWS, example.COLUMNS)
    limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
    assert 0 < sum(limits) < x.nbytes
    directions = dt.random.default_rng(0).normal(size=(example.COLUMNS, 8))
    found = computed(client, example.project(x, directions), kill)
    with dask.config.set(scheduler="synchronous"):
        expected = [block.compute() @ np.asarray(directions) for block in x.unwrap().blocks]
    np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-3)


HEAD = nn.Linear(4, 2)


def with_head(x):
    return HEAD(x)


def test_workers_get_the_weights_that_a_function_names_as_they_were(client):
    x = dt.random.normal(size=(6, 4))
    expected, lazy = HEAD(x), dt.map_chunks(with_head, x.to_device("dask"))
    HEAD.weight[...] = 0.0
    np.testing.assert_allclose(lazy, expected, atol=1e-5)
