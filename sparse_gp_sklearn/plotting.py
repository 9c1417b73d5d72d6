"""Pictures of a fitted model. They need matplotlib, which the ``plot`` extra installs.

As in scikit-learn, ``from_estimator`` computes and draws, and ``plot`` draws again.
"""

from ._displays.blocks import BlocksDisplay
from ._displays.calibration import CalibrationDisplay
from ._displays.relevance import RelevanceDisplay
from ._displays.slice import SliceDisplay

__all__ = ["BlocksDisplay", "CalibrationDisplay", "RelevanceDisplay", "SliceDisplay"]
