"""Classification metrics, confidence intervals and paired comparisons."""
