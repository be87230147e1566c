include: ../_likelihood_yaml
task: numeracy_compare_decimal_5_likelihood
tag: numeracy_compare_likelihood
dataset_kwargs: {subtask: numeracy_compare_decimal_5_likelihood}
