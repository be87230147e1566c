include: ../_likelihood_yaml
task: numeracy_round_integer_5_likelihood
tag: numeracy_round_likelihood
dataset_kwargs: {subtask: numeracy_round_integer_5_likelihood}
