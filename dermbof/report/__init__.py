"""Rendering of results: tables, figures, HTML reports and the Methods text."""

RESEARCH_ONLY = "For research only. This is not a diagnosis."
MULTICLASS_RULE_TEXT = (
    "The predicted class has the highest balanced_score: its score relative to its prevalence in the training set. "
    "A rare class can therefore be predicted although a common class has a higher score."
)
