"""A synthetic CT from today's CBCT or MR and the patient's planning CT, with no model needed."""

from synthct.synthesis.planning_ct.merging import Origin
from synthct.synthesis.planning_ct.route import Adaptation, Planning, adapt_planning_ct

__all__ = ["Adaptation", "Origin", "Planning", "adapt_planning_ct"]
