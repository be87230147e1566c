"""The published figures, which a report shows only beside MMLU and only as the paper's."""

SOURCE = "Schwartz et al., NumeroLogic, arXiv:2404.00459"
MODEL = "Llama-2-7B"

# Tables 3 and 4, in points. The paper does not say which model they are measured against.
CHANGES = {
    "stem": 0.79,
    "humanities": 0.43,
    "social_sciences": 0.10,
    "other": 1.19,
    "with_numbers": 1.16,
    "without_numbers": 0.14,
}

# Figure 2, in per cent, read off the plot.
BASE_MODEL_SCORE = 41.78
TOKENS = [millions * 10**6 for millions in range(2, 23, 2)]
CURVES = {
    "plain": [40.85, 41.23, 41.51, 41.31, 41.75, 41.56, 41.34, 41.51, 41.57, 41.73, 41.47],
    "numerologic": [41.66, 41.54, 41.97, 42.05, 42.26, 42.32, 42.25, 42.35, 42.27, 42.35, 42.26],
}
FINAL_GAINS = {
    "plain": round(CURVES["numerologic"][-1] - CURVES["plain"][-1], 2),
    "untouched": round(CURVES["numerologic"][-1] - BASE_MODEL_SCORE, 2),
}

RECORD = {
    "source": SOURCE,
    "model": MODEL,
    "change_in_points": CHANGES,
    "figure_2_per_cent": {"tokens": TOKENS, "untouched": BASE_MODEL_SCORE, **CURVES},
}
