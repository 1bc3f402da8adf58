"""A run's results to look at: one offline HTML page, or one picture."""

from fusion.report.content import Curve, Report, Result, SceneView
from fusion.report.page import write_report
from fusion.report.strip import picture

__all__ = ["Curve", "Report", "Result", "SceneView", "picture", "write_report"]
