include: ../_likelihood_yaml
task: numeracy_round_decimal_7_likelihood
tag: numeracy_round_likelihood
dataset_kwargs: {subtask: numeracy_round_decimal_7_likelihood}
