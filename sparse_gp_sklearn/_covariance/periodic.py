"""The periodic kernel, as a product over columns."""

import math
from dataclasses import dataclass

import numpy as np

from .._execution.backend import Array
from .nodes import Arguments, Evaluation, Leaf, Parameter
from .radial import decay


@dataclass(frozen=True, eq=False)
class Cyclic(Leaf):
    """``exp(−2 Σ_c sin²(π (x_c − z_c) / period_c) / length_scale_c²)``."""

    length_scale: Parameter
    period: Parameter

    def matrix(self, at: Arguments, X: Array, Z: Array) -> Evaluation:
        xp, d = at.backend.xp, X.shape[-1]
        weights = np.broadcast_to(2.0 / self.length_scale.read(at.theta) ** 2, d).tolist()
        rate = at.backend.asarray(math.pi / self.period.read(at.theta))
        a, b = (X - Z[..., :1, :]) * rate, (Z - Z[..., :1, :]) * rate
        # The angle-difference formulas turn n x m sines into one product of rank two.
        left = xp.stack([xp.sin(a), xp.cos(a)], axis=-1)
        for_sine = xp.stack([xp.cos(b), -xp.sin(b)], axis=-1)
        for_cosine = xp.stack([xp.sin(b), xp.cos(b)], axis=-1)

        def pairs(right: Array, column: int) -> Array:
            return left[..., column, :] @ right[..., column, :].mT

        K = decay(at.backend, sum(w * pairs(for_sine, c) ** 2 for c, w in enumerate(weights)))

        def pullback(K_bar: Array) -> Array:
            G = K_bar * K
            terms = []
            for c, weight in enumerate(weights):
                sine, cosine = pairs(for_sine, c), pairs(for_cosine, c)
                H = (2.0 * weight) * G * sine
                angle = a[..., :, None, c] - b[..., None, :, c]
                terms.append([at.contract(H, M) for M in (sine, cosine * angle, cosine)])
            length_bar, period_bar, b_bar = (xp.stack(t, axis=-1) for t in zip(*terms, strict=True))
            out = at.blank()
            self.length_scale.accumulate(out, length_bar)
            self.period.accumulate(out, period_bar)
            if at.inputs:
                self.add_input_slopes(at, out, b_bar * rate)
            return out

        return K, pullback
