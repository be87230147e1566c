"""The probe's analyses, and the prompts, hooks and fits that they share."""
