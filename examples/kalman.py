"""A Kalman filter: estimate a state of X numbers from noisy measurements of Z numbers."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import dimtensor as dt
from dimtensor import Const, Dim, Tensor

X = TypeVar("X")
Z = TypeVar("Z")
T = TypeVar("T")


@dataclass
class Belief(Generic[X]):
    mean: Tensor[X]
    covariance: Tensor[X, X]


@dataclass
class KalmanFilter(Generic[X, Z]):
    transition: Tensor[X, X]
    process_noise: Tensor[X, X]
    observation: Tensor[Z, X]
    sensor_noise: Tensor[Z, Z]

    def predict(self, belief: Belief[X]) -> Belief[X]:
        f = self.transition
        return Belief(f @ belief.mean, f @ belief.covariance @ f.T + self.process_noise)

    def gain(self, covariance: Tensor[X, X]) -> Tensor[X, Z]:
        """Leaving out any of these transposes is a type error."""
        h = self.observation
        return dt.linalg.solve(h @ covariance @ h.T + self.sensor_noise, h @ covariance).T

    def update(self, belief: Belief[X], measurement: Tensor[Z]) -> Belief[X]:
        gain = self.gain(belief.covariance)
        surprise = measurement - self.observation @ belief.mean
        kept = dt.eye(len(belief.mean)) - gain @ self.observation
        return Belief(belief.mean + gain @ surprise, kept @ belief.covariance)

    def track(self, belief: Belief[X], measurements: Tensor[T, Z]) -> Tensor[T, X]:
        """The estimate of the state after each measurement."""
        estimates = dt.zeros((len(measurements), len(belief.mean)))
        for step, measurement in enumerate(measurements):
            belief = self.update(self.predict(belief), measurement)
            estimates[step] = belief.mean
        return estimates


def constant_velocity(noise: float) -> KalmanFilter[Const[4], Const[2]]:
    """A point in the plane, with the state (x, y, vx, vy), of which only x and y are measured."""
    return KalmanFilter(
        transition=dt.eye(4) + dt.eye(4, k=2),
        process_noise=1e-4 * dt.eye(4),
        observation=dt.eye(2, 4),
        sensor_noise=noise**2 * dt.eye(2),
    )


def distance(a: Tensor[T, Z], b: Tensor[T, Z]) -> float:
    return float(dt.linalg.norm(a - b, axis=1).mean())


class Time(Dim): ...


def main() -> None:
    dt.random.seed(0)
    steps = dt.arange(Time(200))
    path = dt.stack((0.5 * steps, 20 - 0.2 * steps), axis=1)
    measurements = dt.random.normal(path, 2.0)
    vague = Belief(dt.zeros(4), 1000 * dt.eye(4))
    estimates = constant_velocity(noise=2.0).track(vague, measurements)
    print(f"error of the sensor: {distance(measurements, path):.2f}")
    print(f"error of the filter: {distance(estimates[:, :2], path):.2f}")
    print(f"velocity: ({float(estimates[-1, 2]):.2f}, {float(estimates[-1, 3]):.2f})")


if __name__ == "__main__":
    main()
