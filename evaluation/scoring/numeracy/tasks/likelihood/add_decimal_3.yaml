include: ../_likelihood_yaml
task: numeracy_add_decimal_3_likelihood
tag: numeracy_add_likelihood
dataset_kwargs: {subtask: numeracy_add_decimal_3_likelihood}
