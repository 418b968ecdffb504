"""Simulated vibration of rotating machines, for the bearing benchmarks and tests."""

import numpy as np
from scipy.signal import lfilter

from ica_engine.bearing import fault_frequencies

# (n_balls, ball diameter, pitch diameter, contact angle). All but the second have a fault
# frequency within 2% of a shaft harmonic.
BEARINGS = [(8, 15, 65, 0), (9, 7.94, 39.04, 0), (8, 6.75, 28.5, 0), (16, 8.4, 71.5, 15.2)]


class Machine:
    """Generates unit-variance signals. `shaft` is in Hz, and `slip` is a fraction of speed."""

    def __init__(self, seed=0, bearing=BEARINGS[0], shaft=52.3, fs=20_000, seconds=2.0, slip=0.0):
        self.rng, self.fs, self.shaft, self.slip = np.random.default_rng(seed), fs, shaft, slip
        self.frequencies = fault_frequencies(shaft, *bearing)
        self.t = np.arange(int(seconds * fs)) / fs

    @classmethod
    def draw_random(cls, seed):
        """Return a machine with a random bearing, speed, sampling rate, duration and slip."""
        rng = np.random.default_rng([seed, 1])
        shaft = rng.uniform(8, 60)
        fs = int(shaft * rng.uniform(150, 500))
        seconds = rng.uniform(40, 200) / shaft
        return cls(seed, BEARINGS[seed % 4], shaft, fs, seconds, rng.uniform(0, 0.02))

    def simulate_noise(self):
        return self.rng.normal(size=len(self.t))

    def simulate_ringing(self, times, amplitudes=1.0):
        """Return the response of a random resonance to impulses at `times`, in seconds."""
        impulses = np.bincount((times * self.fs).astype(int), amplitudes + 0 * times, len(self.t))
        pole = 0.93 * np.exp(2j * np.pi * self.rng.uniform(0.15, 0.4))
        return _normalize_variance(lfilter([1], [1, -pole], impulses[: len(self.t)]).imag)

    def simulate_impacts(self, rate, jitter=0.0, load_rate=0.0):
        """Return impacts at `rate` Hz, amplitude-modulated by the load zone at `load_rate` Hz."""
        intervals = 1 + jitter * self.rng.normal(size=int(self.t[-1] * rate) + 2)
        times = (self.rng.uniform() + np.cumsum(intervals) - intervals[0]) / rate
        return self.simulate_ringing(
            times, np.maximum(0.1, 0.3 + np.cos(2 * np.pi * load_rate * times))
        )

    def simulate_fault(self, name, jitter=0.01):
        inner, outer, ball, cage = np.array(self.frequencies) * (1 - self.slip)
        inner = self.frequencies.inner + self.frequencies.outer - outer
        rate, load_rate = {
            "inner": (inner, self.shaft),
            "outer": (outer, 0),
            "ball": (2 * ball, cage),
            "cage": (cage, 0),
        }[name]
        return self.simulate_impacts(rate, jitter, load_rate)

    def simulate_tones(self, frequencies):
        return _normalize_variance(
            sum(
                self.rng.lognormal() * np.sin(2 * np.pi * (frequency * self.t + self.rng.uniform()))
                for frequency in frequencies
            )
        )

    def simulate_motor(self):
        """Return shaft harmonics plus broadband noise."""
        return _normalize_variance(
            self.simulate_tones(self.shaft * np.arange(1, 12)) + self.simulate_noise()
        )

    def simulate_masked_fault(self, name):
        """Return two channels, `(n_samples, 2)`, with the fault 40 dB below the motor."""
        sources = np.c_[self.simulate_motor(), 0.01 * self.simulate_fault(name)]
        return (
            sources @ [[1, 0.8], [0.6, -1]]
            + 0.002 * np.c_[self.simulate_noise(), self.simulate_noise()]
        )

    def simulate_healthy(self):
        """Return `{name: signal}` for the disturbances of a machine without a fault."""
        rng, t, end = self.rng, self.t, self.t[-1]
        blade_rate = round(self.frequencies.inner / self.shaft) * self.shaft
        amplitude = np.interp(t, np.linspace(0, end, 12), rng.lognormal(size=12))
        return {
            "none": 0,
            "one impact per revolution": 10 ** rng.uniform(-1.2, 0.5)
            * self.simulate_impacts(self.shaft),
            "impacts from another shaft": self.simulate_impacts(
                self.shaft * rng.uniform(0.15, 0.3)
            ),
            "random impacts": 3
            * self.simulate_ringing(rng.uniform(0, end, 40), rng.lognormal(size=40)),
            "60 shaft harmonics": 10 * self.simulate_tones(self.shaft * np.arange(1, 61)),
            "30 unrelated tones": 10 * self.simulate_tones(rng.uniform(0, self.fs / 4, 30)),
            "blade-pass modulation": (1 + np.cos(2 * np.pi * blade_rate * t))
            * self.simulate_noise(),
            "varying amplitude": 3 * amplitude * self.simulate_noise(),
        }


def _normalize_variance(signal):
    return signal / signal.std()


def simulate_field_machine(seed, fault=None, fault_level=1.0):
    """Return `(X, fs, frequencies)` of a random machine, with the speed given up to 3% off.

    It has shaft harmonics and colored noise. Gear mesh, mains lines, impacts at the shaft rate,
    blade-pass modulation, impulsive noise and a speed drift of up to 5% are each present at random.
    """
    rng = np.random.default_rng([seed, 2])
    machine = Machine.draw_random(seed)
    fs, t, shaft = machine.fs, machine.t, machine.shaft
    drift = rng.choice([0, 0.003, 0.01, 0.05]) * rng.uniform(0.3, 1)
    speed = 1 + drift * np.sin(2 * np.pi * (t / t[-1] * rng.uniform(0.3, 1.5) + rng.uniform()))
    revolutions = shaft * np.cumsum(speed / speed.mean()) / fs

    def simulate_harmonics(cycles, count):
        orders = np.arange(1, max(1, min(count, int(0.45 * len(t) / cycles[-1]))) + 1)
        amplitudes = rng.lognormal(size=len(orders)) / np.sqrt(orders)
        phases = np.outer(orders, cycles) + rng.uniform(size=(len(orders), 1))
        return _normalize_variance(amplitudes @ np.sin(np.float32(2 * np.pi * (phases % 1))))

    def simulate_periodic_impacts(order, jitter=0.0, load_order=0.0):
        intervals = 1 + jitter * rng.normal(size=int(revolutions[-1] * order) - 1)
        angles = np.cumsum(intervals) / order
        amplitudes = np.maximum(0.1, 0.3 + np.cos(2 * np.pi * load_order * angles))
        return machine.simulate_ringing(np.interp(angles, revolutions, t), amplitudes)

    def simulate_mains():
        cycles = (rng.choice([50, 60]) + rng.uniform(-0.05, 0.05)) * t
        buzz = np.cos(2 * np.pi * cycles) ** rng.choice([2, 8]) * machine.simulate_noise()
        return simulate_harmonics(cycles, 15) + rng.uniform() * buzz

    def simulate_gear_mesh():
        modulation = 1 + 0.3 * simulate_harmonics(revolutions, 4)
        return modulation * simulate_harmonics(rng.integers(13, 50) * revolutions, 5)

    def simulate_blade_pass():
        pulses = np.cos(np.pi * rng.integers(3, 10) * revolutions) ** 4
        return 0.5 * (1 + pulses) * machine.simulate_noise()

    def simulate_impulsive_noise():
        count = rng.integers(3, 300)
        return machine.simulate_ringing(rng.uniform(0, t[-1], count), rng.lognormal(size=count))

    optional = (
        simulate_gear_mesh,
        simulate_mains,
        simulate_impulsive_noise,
        lambda: 0.3 * simulate_periodic_impacts(1),
        simulate_blade_pass,
    )
    sources = [simulate_harmonics(revolutions, rng.integers(3, 30))]
    sources += [simulate() for simulate in optional if rng.uniform() < 0.5]
    sources = [10 ** rng.uniform(-0.5, 0.7) * source for source in sources]
    n_channels = rng.integers(1, 4)
    noise = lfilter([1], [1, -rng.uniform(0, 0.95)], rng.normal(size=(n_channels, len(t))))
    X = rng.normal(size=(n_channels, len(sources))) @ sources + noise / noise.std()
    if fault:
        inner, outer, ball, cage = np.array(machine.frequencies) / shaft
        scale = 1 - machine.slip
        order, load_order = {
            "inner": (inner + outer * machine.slip, 1),
            "outer": (scale * outer, 0),
            "ball": (2 * scale * ball, scale * cage),
            "cage": (scale * cage, 0),
        }[fault]
        X += fault_level * simulate_periodic_impacts(order, 0.01, load_order)
    given_hz = shaft * rng.uniform(0.97, 1.03)
    return X.T, fs, fault_frequencies(given_hz, *BEARINGS[seed % 4])
