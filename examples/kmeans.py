"""k-means clustering: N points with D features fall into K clusters."""

from typing import Final, TypeVar

import dimtensor as dt
from dimtensor import Dim, IntTensor, Size, Tensor

N = TypeVar("N")
D = TypeVar("D")
K = TypeVar("K")


def squared_distances(points: Tensor[N, D], centers: Tensor[K, D]) -> Tensor[N, K]:
    offsets = points[:, None] - centers
    return dt.einsum("nkd,nkd->nk", offsets, offsets)


def spread_out(points: Tensor[N, D], k: Size[K]) -> Tensor[K, D]:
    """k-means++: the further a point is from the centers so far, the likelier it is the next."""
    centers = dt.random.choice(points, k)
    for i in range(1, k):
        gaps = squared_distances(points, centers[:i]).min(axis=1)
        centers[i] = dt.random.choice(points, p=gaps / gaps.sum())
    return centers


def cluster_means(points: Tensor[N, D], labels: IntTensor[N], old: Tensor[K, D]) -> Tensor[K, D]:
    """The mean of each cluster. One that is empty keeps its old center."""
    members = dt.one_hot(labels, old.shape[0])
    counts = members.sum(axis=0)[:, None]
    return dt.where(counts > 0, members.T @ points / dt.maximum(counts, 1), old)


def kmeans(points: Tensor[N, D], k: Size[K], steps: int = 100) -> tuple[Tensor[K, D], IntTensor[N]]:
    """The centers, and each point's cluster."""
    centers = spread_out(points, k)
    for _ in range(steps):
        moved = cluster_means(points, squared_distances(points, centers).argmin(axis=1), centers)
        if dt.allclose(moved, centers):
            break
        centers = moved
    return centers, squared_distances(points, centers).argmin(axis=1)


class Point(Dim): ...


CLUSTERS: Final = 3


def main() -> None:
    dt.random.seed(0)
    truth = dt.asarray([[-5.0, 0.0], [0.0, 5.0], [5.0, 0.0]]).realize((CLUSTERS, 2))
    points = dt.random.normal(dt.random.choice(truth, Point(600)), 0.5)
    centers, labels = kmeans(points, CLUSTERS)
    sizes = dt.bincount(labels)
    for cluster in dt.argsort(centers[:, 0]):
        x, y = centers[cluster]
        print(f"{int(sizes[cluster])} points around ({float(x):.2f}, {float(y):.2f})")


if __name__ == "__main__":
    main()
