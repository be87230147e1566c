include: ../_likelihood_yaml
task: numeracy_subtract_decimal_7_likelihood
tag: numeracy_subtract_likelihood
dataset_kwargs: {subtask: numeracy_subtract_decimal_7_likelihood}
